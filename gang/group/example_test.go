package group_test

import (
	"errors"
	"fmt"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/group"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/place"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/tune"
)

func Example() {
	set, snapshot := testkit.Sample("leaderworkerset"), cluster(2, 3, 3)
	tuning, _ := sidecar.NewTuning().IstioConcurrency(2).Build()
	racks, _ := gang.Colocate("rack").Build()
	spread, _ := placement.NewSpread().Prefer("zone", 1).Build()

	_, tuneErr := tune.Apply(set, tuning, tune.Options{})
	_, _, pinErr := group.Pin(set, snapshot, racks, group.Options{})
	_, placeErr := place.Apply(set, spread, place.Options{})

	roles, err := place.Roles(set, place.Options{})
	for _, role := range roles {
		fmt.Println(role.Groups, "groups with", role.Size, role.Name)
	}
	fmt.Println(errors.Join(tuneErr, pinErr, placeErr, err))
	// Output:
	// 2 groups with 1 leader
	// 2 groups with 2 worker
	// <nil>
}

func ExampleAdopt() {
	job := testkit.Sample("job")
	markers, _ := gang.NewMarkers(gang.Coscheduling).Build()
	podGroups, _, _ := group.Mark(job, markers, group.Options{})
	job.SetUID("7") // The API server does this when it creates the Job.

	writes, err := group.Adopt(job, podGroups...)
	fmt.Println(writes[0].Method, writes[0].Resource.Resource, err)
	// Output: PATCH podgroups <nil>
}

func ExampleApply() {
	racks, _ := gang.Colocate("rack").Build()
	findings, err := group.Apply(testkit.Sample("job"), racks, group.Options{})

	// Without Pin, the first pod may choose a rack that is too small.
	fmt.Println(findings[0].Code, err)
	// Output: first-pod-chooses <nil>
}

func ExampleDemands() {
	racks, _ := gang.Colocate("rack").Build()
	demands, _ := group.Demands(testkit.Sample("job"), cluster(2, 3), racks, group.Options{})
	for _, room := range demands[0].Rooms {
		fmt.Println(room.Domain, "holds", room.Pods)
	}
	// Output:
	// rack=r0 holds 2
	// rack=r1 holds 3
}
