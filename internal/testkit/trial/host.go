package trial

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/update"
)

// Cluster is rollouttest's, or a real one.
type Cluster interface {
	List(namespace string, reads ...rollout.Read) ([]runtime.Object, error)
	Write(berth.Write) error
	// Tick lets some time pass.
	Tick()
}

// Options has those of package update, and those of its one service.
type Options struct {
	Now        time.Time
	Stall      *rollout.Stall
	Capacity   corev1.ResourceList
	Cluster    berth.Cluster
	NewPercent int
	SkipRoom   bool
	Snapshot   gang.Snapshot

	Replaces string
	Costs    map[berth.Component]corev1.ResourceList
}

func (o Options) split(desired runtime.Object) ([]update.Service, update.Options) {
	return []update.Service{{Desired: desired, Replaces: o.Replaces, Costs: o.Costs}},
		update.Options{Now: o.Now, Stall: o.Stall, Capacity: o.Capacity, Cluster: o.Cluster, NewPercent: o.NewPercent, SkipRoom: o.SkipRoom, Snapshot: o.Snapshot}
}

// Reads is that of package update, for one service.
func Reads(desired runtime.Object, options Options) ([]rollout.Read, error) {
	return update.Reads(options.split(desired))
}

// Next is that of package update, for one service.
func Next(desired runtime.Object, observed []runtime.Object, policy rollout.Policy, options Options) (rollout.Turn, error) {
	services, shared := options.split(desired)
	return update.Next(services, observed, policy, shared)
}

// Preview returns the plan of one service's first component.
func Preview(desired runtime.Object, observed []runtime.Object, policy rollout.Policy, options Options) (rollout.Plan, error) {
	services, shared := options.split(desired)
	plans, err := update.Preview(services, observed, policy, shared)
	if err != nil {
		return rollout.Plan{}, err
	}
	return plans[0].Plan, nil
}

// Call is what a host passes for one service.
type Call struct {
	Desired runtime.Object
	Policy  rollout.PolicyBuilder
	Options Options
}

// Reads returns what the call lists.
func (c Call) Reads() []rollout.Read { return testkit.Must(Reads(c.Desired, c.Options)) }

// Next returns the call's next turn.
func (c Call) Next(observed []runtime.Object) (rollout.Turn, error) {
	return Next(c.Desired, observed, testkit.Must(c.Policy.Build()), c.Options)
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
		c.Options.NewPercent, c.Options.Stall = turn.NewPercent, turn.Stall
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
