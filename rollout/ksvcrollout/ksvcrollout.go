// Package ksvcrollout carries out a staged rollout of a Knative Service, with no
// controller installed. The caller lists what [Reads] asks for, passes it to
// [Next], sends the writes, and repeats until the step ends.
//
// Objects are typed, of any Knative release, or unstructured.
package ksvcrollout

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/flow"
	"github.com/berth/berth/rollout/internal/observe"
	"github.com/berth/berth/sidecar"
)

// Options is what cannot be read from the objects.
type Options struct {
	// Now is compared with the policy's deadline.
	Now time.Time
	// Capacity is a limit for this service, such as rollout.PodCapacity(5) or a number
	// of GPUs. The namespace's quotas count in any case, and the nodes if they are read.
	Capacity corev1.ResourceList
	// Cluster is where the cluster differs from upstream's defaults. Give it Knative's
	// release and ConfigMaps, which decide how pods are held and what they ask for.
	Cluster sidecar.Cluster
	// Replaces names another service that this one takes over from, behind the
	// host's own router. That service is scaled down and at last deleted.
	Replaces string
	// NewPercent is the traffic that this router now sends to the new service.
	NewPercent int
	// Cost is what one new pod takes. Nil means that it is worked out from a running
	// pod and the difference between the two specs.
	Cost corev1.ResourceList
	// SkipRoom leaves the nodes, all pods and what admission goes by out of [Reads], so that only the quotas and a Capacity count.
	SkipRoom bool
	// Snapshot stands in for the nodes and all pods, for a host that keeps one. Its keys do not matter.
	Snapshot gang.Snapshot
	// NodesCanBeAdded says that the cluster grows for a Pending pod, so that full nodes refuse nothing.
	NodesCanBeAdded bool
}

// Reads returns the lists to make, in order, before each [Next].
func Reads(desired runtime.Object, options Options) ([]rollout.Read, error) {
	return observe.Reads(options.call(desired, rollout.Policy{}))
}

// Next returns the next step towards the desired service, and the writes that make
// it. observed holds all that [Reads] asks for, as lists or single objects: what it lacks
// is taken not to exist. Nothing passed in is changed. Lack of room is no error, but a
// blocked step.
//
// When the rollout is done, the service is what kubectl apply would have
// made of it, and there is exactly one new revision.
func Next(desired runtime.Object, observed []runtime.Object, policy rollout.Policy, options Options) (rollout.Turn, error) {
	return flow.Next(options.call(desired, policy), observed)
}

// Preview returns the whole plan that [Next] follows, or a [*rollout.NoFitError].
func Preview(desired runtime.Object, observed []runtime.Object, policy rollout.Policy, options Options) (rollout.Plan, error) {
	plans, err := flow.Preview(options.call(desired, policy), observed)
	if err != nil {
		return rollout.Plan{}, err
	}
	return plans[0].Plan, nil
}

// Release returns the writes that free the revisions of a service which was deleted during an earlier release's outage, and
// nothing while the service exists. [Next] frees them too, but goes on to create the service.
// Only its name and namespace are read.
func Release(service runtime.Object, observed []runtime.Object) ([]berth.Write, error) {
	return flow.Release(workload.KnativeService, service, observed)
}

func (o Options) call(desired runtime.Object, policy rollout.Policy) observe.Call {
	return observe.Single(workload.KnativeService, desired, policy, observe.Options{
		Now: o.Now, Capacity: o.Capacity, Cluster: o.Cluster, Replaces: o.Replaces, NewPercent: o.NewPercent,
		Costs: map[berth.Component]corev1.ResourceList{"": o.Cost}, SkipRoom: o.SkipRoom, Snapshot: o.Snapshot, NodesCanBeAdded: o.NodesCanBeAdded,
	})
}
