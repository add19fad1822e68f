package berth

import "k8s.io/apimachinery/pkg/runtime"

// Options is what a call on a whole object cannot read from it. The zero value suits a new object on a stock cluster.
type Options struct {
	_       [0]func()
	Cluster Cluster
	// Live is the object as the cluster has it, or nil if it has none. An object that was itself read from the cluster needs none.
	Live runtime.Object
	// Related are objects that bear on this one, such as the ServingRuntimes and LLMInferenceServiceConfigs that KServe merges into it.
	// Those that do not are passed over.
	Related []runtime.Object
	// Roles narrows the call to some pod templates, such as a KServe component or a JobSet's replicated job. Empty means all.
	Roles []string
}
