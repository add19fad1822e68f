package gang_test

import (
	"errors"
	"fmt"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/sidecar"
)

func Example() {
	set, snapshot := testkit.Sample("leaderworkerset"), racksOf(2, 3, 3)
	tuning, _ := sidecar.NewTuning().IstioConcurrency(2).Build()
	racks, _ := gang.Colocate("rack").Build()
	spread, _ := placement.NewSpread().Prefer("zone", 1).Build()

	_, tuneErr := sidecar.Apply(set, tuning, berth.Options{})
	_, _, pinErr := gang.Pin(set, snapshot, racks, berth.Options{})
	_, placeErr := placement.Apply(set, spread, berth.Options{})

	roles, err := placement.Roles(set, berth.Options{})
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
	podGroups, _, _ := gang.Mark(job, markers, berth.Options{})
	job.SetUID("7") // The API server does this when it creates the Job.

	writes, err := gang.Adopt(job, podGroups...)
	fmt.Println(writes[0].Method, writes[0].Resource.Resource, err)
	// Output: PATCH podgroups <nil>
}

func ExampleApply_leaderWorkerSet() {
	racks, _ := gang.Colocate("rack").Build()
	findings, err := gang.Apply(testkit.Sample("job"), racks, berth.Options{})

	// Without Pin, the first pod may choose a rack that is too small.
	fmt.Println(findings[0].Code, err)
	// Output: first-pod-chooses <nil>
}

func ExampleDemands_leaderWorkerSet() {
	racks, _ := gang.Colocate("rack").Build()
	demands, _ := gang.Demands(testkit.Sample("job"), racksOf(2, 3), racks, berth.Options{})
	for _, room := range demands[0].Rooms {
		fmt.Println(room.Domain, "holds", room.Pods)
	}
	// Output:
	// rack=r0 holds 2
	// rack=r1 holds 3
}
