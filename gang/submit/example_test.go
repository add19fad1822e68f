package submit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/submit"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout/rollouttest"
)

var ctx = context.Background()

// twoRacks is a cluster in memory with 2 GPUs in rack a, and 3 in rack b. It grants only the documented rights.
func twoRacks() (_ *rest.Config, stop func()) {
	cluster := rollouttest.New(rollouttest.Options{})
	for rack, gpus := range map[string]int{"a": 2, "b": 3} {
		node := trial.GPUNode(rack, gpus)
		node.SetLabels(map[string]string{"rack": rack})
		_ = cluster.Apply(node)
	}
	server := httptest.NewServer(trial.WithRights(cluster, submit.NamespaceRights(), submit.ClusterRights()))
	return &rest.Config{Host: server.URL}, server.Close
}

func Example() {
	restConfig, stop := twoRacks()
	defer stop()
	job := testkit.Sample("job")

	// The cluster in memory runs no Job, so this one never ends.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()

	follow := func() error {
		submitter, err := submit.New(restConfig, submit.Options{})
		if err != nil {
			return err
		}
		defer submitter.Close()
		racks, _ := gang.Colocate("rack").Build()
		return submitter.Follow(ctx, submit.Job{Object: job, Colocation: racks, OnEvent: func(e submit.Event) {
			fmt.Println(e)
		}})
	}
	fmt.Println(errors.Is(follow(), context.DeadlineExceeded))
	// Output:
	// starting: it goes to rack=b
	// starting: 0 of its 3 pods have nodes
	// true
}

func ExampleSubmitter_Step() {
	config, stop := twoRacks()
	defer stop()
	submitter, _ := submit.New(config, submit.Options{})
	defer submitter.Close()
	job := testkit.Sample("job")
	racks, _ := gang.Colocate("rack").Build()

	var last submit.Event
	for ; last.State != gang.StateStarting; time.Sleep(last.Next) {
		event, err := submitter.Step(ctx, submit.Job{Object: job, UID: last.UID, Colocation: racks})
		if err != nil {
			panic(err)
		}
		last = event
	}
	fmt.Println(last.State)
	// Output: starting
}

func ExampleNamespaceRights() {
	role := rbacv1.Role{Rules: submit.NamespaceRights()}
	clusterRole := rbacv1.ClusterRole{Rules: submit.ClusterRights()}
	fmt.Println(role.Rules[0].Verbs, role.Rules[0].Resources)
	fmt.Println(clusterRole.Rules[0].Verbs, clusterRole.Rules[0].Resources)
	// Output:
	// [list watch] [resourcequotas limitranges persistentvolumeclaims]
	// [list watch] [nodes pods namespaces persistentvolumes]
}
