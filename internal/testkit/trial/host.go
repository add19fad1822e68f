package trial

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/isvcrollout"
	"github.com/berth/berth/rollout/ksvcrollout"
)

// Cluster is rollouttest's, or a real one.
type Cluster interface {
	List(namespace string, reads ...rollout.Read) ([]runtime.Object, error)
	Write(berth.Write) error
	// Tick lets some time pass.
	Tick()
}

// Call is what a host passes to the adapter for the desired service's kind.
type Call struct {
	Desired runtime.Object
	Policy  rollout.PolicyBuilder
	Options isvcrollout.Options
}

func (c Call) forKnative() (ksvcrollout.Options, bool) {
	o, kind := c.Options, reflect.TypeOf(c.Desired).Elem().Name()
	if loose, ok := c.Desired.(*unstructured.Unstructured); ok {
		kind = loose.GetKind()
	}
	return ksvcrollout.Options{
		Now: o.Now, Capacity: o.Capacity, Cluster: o.Cluster, Replaces: o.Replaces, NewPercent: o.NewPercent,
		Cost: o.Costs[""], SkipRoom: o.SkipRoom, Snapshot: o.Snapshot, NodesCanBeAdded: o.NodesCanBeAdded,
	}, kind == "Service"
}

// Reads is the adapter's.
func (c Call) Reads() []rollout.Read {
	if options, knative := c.forKnative(); knative {
		return testkit.Must(ksvcrollout.Reads(c.Desired, options))
	}
	return testkit.Must(isvcrollout.Reads(c.Desired, c.Options))
}

// Next is the adapter's.
func (c Call) Next(observed []runtime.Object) (rollout.Turn, error) {
	policy := testkit.Must(c.Policy.Build())
	if options, knative := c.forKnative(); knative {
		return ksvcrollout.Next(c.Desired, observed, policy, options)
	}
	return isvcrollout.Next(c.Desired, observed, policy, c.Options)
}

// Observe lists what the call reads.
func (c Call) Observe(cluster Cluster) []runtime.Object {
	return testkit.Must(cluster.List(testkit.Must(meta.Accessor(c.Desired)).GetNamespace(), c.Reads()...))
}

// Send makes the writes, up to the first that is stale.
func Send(cluster Cluster, writes []berth.Write) error {
	for _, write := range writes {
		if err := cluster.Write(write); write.Stale(err) {
			break
		} else if err != nil {
			return fmt.Errorf("%s %s: %w", write, write.Body, err)
		}
	}
	return nil
}

// Run is a host's loop. It returns each turn that differs from the one before, up to the one that ends it or for which until holds.
func (c Call) Run(cluster Cluster, ticks int, until func(rollout.Turn) bool) (turns []rollout.Turn, _ error) {
	for range ticks {
		turn, err := c.Next(c.Observe(cluster))
		if err != nil {
			return turns, err
		}
		if len(turns) == 0 || turn.Step.String() != turns[len(turns)-1].Step.String() || len(turn.Writes) > 0 {
			turns = append(turns, turn)
		}
		if turn.Step.Ends() || until != nil && until(turn) {
			return turns, nil
		}
		if err := Send(cluster, turn.Writes); err != nil {
			return turns, err
		}
		c.Options.NewPercent = turn.NewPercent
		cluster.Tick()
	}
	return turns, fmt.Errorf("no end after %d ticks: %v", ticks, Steps(turns))
}

// Steps returns the turns' steps as text, without waits and repeats.
func Steps(turns []rollout.Turn) (steps []string) {
	for i, turn := range turns {
		if line := turn.Step.String(); (turn.Step.Action != rollout.ActionWait || i == len(turns)-1) && (len(steps) == 0 || steps[len(steps)-1] != line) {
			steps = append(steps, line)
		}
	}
	return steps
}
