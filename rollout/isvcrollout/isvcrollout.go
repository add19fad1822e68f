// Package isvcrollout carries out a staged rollout of a KServe InferenceService,
// with no controller installed. The caller lists what [Reads] asks for, passes it
// to [Next], sends the writes, and repeats until the step ends.
//
// Components roll one after another, within the capacity that they share. In
// RawDeployment mode the Deployment controller runs the stages, under a strategy
// that fits.
//
// Objects are typed, of any KServe release, or unstructured.
package isvcrollout

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/slab"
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
	// Costs is what one new pod of a component takes. Without an entry it is worked
	// out from a running pod and the difference between the two specs.
	Costs map[berth.Component]corev1.ResourceList
	// DefaultMode is the cluster's mode for a service that names none. Empty means Serverless.
	DefaultMode berth.Mode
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
func Next(desired runtime.Object, observed []runtime.Object, policy rollout.Policy, options Options) (rollout.Turn, error) {
	return flow.Next(options.call(desired, policy), observed)
}

// Preview returns the whole plan of each component, or a [*rollout.NoFitError]. In
// RawDeployment mode a plan shows what fits, and the Deployment picks its own stages.
func Preview(desired runtime.Object, observed []runtime.Object, policy rollout.Policy, options Options) (map[berth.Component]rollout.Plan, error) {
	plans, err := flow.Preview(options.call(desired, policy), observed)
	var byComponent map[berth.Component]rollout.Plan
	for _, plan := range plans {
		slab.Put(&byComponent, plan.Component, plan.Plan)
	}
	return byComponent, err
}

// Release returns the writes that free the revisions of a service which was deleted during an earlier release's outage, and
// nothing while the service exists. [Next] frees them too, but goes on to create the service.
// Only its name and namespace are read.
func Release(service runtime.Object, observed []runtime.Object) ([]berth.Write, error) {
	return flow.Release(workload.InferenceService, service, observed)
}

func (o Options) call(desired runtime.Object, policy rollout.Policy) observe.Call {
	return observe.Single(workload.InferenceService, desired, policy, observe.Options(o))
}
