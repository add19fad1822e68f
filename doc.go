// Package berth holds the words that the Berth packages share: the facts about a [Cluster], the [Options] of a call,
// findings, errors, versions, and KServe's modes and components.
//
// Berth is a library that ML platform API servers embed to place, tune and
// roll out workloads. What it returns works on the cluster, or it says why not
// before anything is written.
//
// A server that deploys models needs three packages:
//
//   - [github.com/berth/berth/config] loads the operator's settings, and applies them to a workload.
//   - [github.com/berth/berth/rollout/driver] rolls the result out in one call.
//   - [github.com/berth/berth/rollout/rollouttest] is a cluster in memory, for the server's tests.
//
// The rules are in four packages:
//
//   - [github.com/berth/berth/placement] predicts the labels of a service's pods and spreads them.
//   - [github.com/berth/berth/sidecar] tunes Istio, queue-proxy, the activator and autoscaling.
//   - [github.com/berth/berth/rollout] plans the stages that replace a revision when GPUs are short.
//   - [github.com/berth/berth/gang] keeps the pods of a training job or a large model in a domain that holds them.
//
// [github.com/berth/berth/rollout/update] gives a rollout's steps to a host with a loop of its own.
// [github.com/berth/berth/manifest] reads objects from YAML, and tells whether a change to one restarts pods.
//
// They share these conventions:
//
//   - A builder is a value. Each method returns a changed copy, so one base can
//     be forked from many goroutines. Build validates and returns an immutable
//     value. Inputs and outputs never share memory.
//   - A Pods is the identity of pods that may not exist yet. Capacity is the room
//     that the caller grants, and quota that which the namespace does.
//   - A package's functions take a whole object of any known kind, typed or unstructured,
//     and [Options] last. The methods of its values serve a host that builds its own pods.
//   - Apply changes an object wholly or not at all, is idempotent, and keeps
//     what it does not own.
//   - What the cluster would refuse, or could never run, is an [InvalidError].
//     What is legal but harmful or idle is a [Finding].
//   - A method that ends in Into writes to the caller's Buffer and allocates
//     nothing once that has grown. Its result is valid until the Buffer's next use.
//   - Nothing logs or has global settings, and only rollout/driver does I/O or reads a clock.
package berth
