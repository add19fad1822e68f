// Package update carries out a staged rollout of services of any known kind, with no client. The caller
// lists what [Reads] asks for, passes it to [Next], sends the writes, and repeats until the step ends.
// Package driver is that loop.
//
// One service without Replaces is updated in place. Otherwise the services are a new version that takes
// its traffic from the host's router, by one percent. They share one capacity, each keeps the safety
// rules, and the percent moves only as far as all can take it. At the end the old ones are deleted, in
// order, so name a service before those that it calls.
//
// Objects are typed, of any release, or unstructured.
package update

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/flow"
	"github.com/berth/berth/rollout/internal/platform"
)

// MaxServices is the most in one rollout.
const MaxServices = platform.MaxMembers

// Service is one service of a version. All are in one namespace.
type Service struct {
	// Desired is a Knative Service, an InferenceService in either mode, or a Deployment. In place it may also be a StatefulSet or a LeaderWorkerSet.
	Desired runtime.Object
	// Replaces names the service of the same kind that this one takes over from. It is empty for one that the old version lacks.
	Replaces string
	// Costs is what one new pod of a component takes, under "" for other kinds than an InferenceService. Without an entry it is worked out.
	Costs map[berth.Component]corev1.ResourceList
}

// Options is what cannot be read from the objects.
type Options struct {
	// Now is compared with the policy's deadline and its patience.
	Now time.Time
	// Stall is that of the last turn. Without it the patience runs from a pod's creation, and so may end just as an old pod makes way.
	Stall *rollout.Stall
	// Capacity is a limit for all the services together, old and new.
	Capacity corev1.ResourceList
	// Cluster should have Knative's release and ConfigMaps, which decide how pods are held and what they ask for.
	Cluster berth.Cluster
	// NewPercent is the traffic that the router has been told to send to the new services. RouterPending says that this is not yet in force.
	NewPercent    int
	RouterPending bool
	// Answers are the objects that the API server has returned for the [DryRuns]. With them [Next] knows for
	// certain whether the manifest changes a template, whatever the cluster's webhooks fill in.
	Answers []runtime.Object
	// SkipRoom leaves the nodes, all pods and what admission goes by out of [Reads], so that only the quotas and a Capacity count.
	SkipRoom bool
	// Snapshot stands in for the nodes and all pods, for a host that keeps one. Its keys do not matter.
	Snapshot gang.Snapshot
}

// Reads returns the lists to make, in order, before each [Next].
func Reads(services []Service, options Options) ([]rollout.Read, error) {
	return platform.Reads(options.call(services, rollout.Policy{}))
}

// DryRuns returns what to ask the API server before the first write, so that a manifest which the
// cluster would refuse changes nothing. Pass each error to [rollout.DryRun.Refusal].
func DryRuns(services []Service, observed []runtime.Object, options Options) ([]rollout.DryRun, error) {
	return flow.DryRuns(options.call(services, rollout.Policy{}), observed)
}

// Next returns the next step towards the desired services, and the writes that make it. At an [rollout.ActionShift] behind a
// router, set that to the turn's NewPercent. Nothing passed in is changed. Lack of room is no error, but a blocked step.
func Next(services []Service, observed []runtime.Object, policy rollout.Policy, options Options) (rollout.Turn, error) {
	return flow.Next(options.call(services, policy), observed)
}

// Preview returns the plan of each component within its share of the room, or a [*rollout.NoFitError].
// Behind a router the traffic moves in the steps of whichever can take least.
func Preview(services []Service, observed []runtime.Object, policy rollout.Policy, options Options) ([]rollout.ComponentPlan, error) {
	return flow.Preview(options.call(services, policy), observed)
}

// Prepare is for an update that another tool makes. It writes into a Deployment, a LeaderWorkerSet or a RawDeployment service the
// strategy that finishes soonest in the observed room, under the policy. That restarts no pod. Another kind stays as it is.
//
// If the update would hang, the error wraps a [*rollout.NoFitError], and the object is unchanged. [Reads] says what to observe.
func Prepare(desired runtime.Object, observed []runtime.Object, policy rollout.Policy, options Options) (berth.Findings, error) {
	prepared := flow.Prepare([]flow.Observed{{Call: options.call([]Service{{Desired: desired}}, policy), Lists: observed}})[0]
	return prepared.Findings, prepared.Err
}

func (o Options) call(services []Service, policy rollout.Policy) platform.Call {
	call := platform.Call{Policy: policy, RouterPending: o.RouterPending, Answers: o.Answers, Stall: o.Stall, BehindRouter: len(services) != 1 || services[0].Replaces != ""}
	for _, s := range services {
		call.Members = append(call.Members, platform.Member{Desired: s.Desired, Options: platform.Options{
			Now: o.Now, Capacity: o.Capacity, Cluster: o.Cluster, Replaces: s.Replaces, NewPercent: o.NewPercent,
			Costs: s.Costs, SkipRoom: o.SkipRoom, Snapshot: snapshot.Snapshot(o.Snapshot),
		}})
	}
	return call
}
