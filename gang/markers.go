package gang

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/kueue"
)

// Scheduler is a scheduler, or queue, that starts a gang's pods all or none.
type Scheduler string

// The schedulers.
const (
	// ACK is the scheduler of Alibaba Cloud's Container Service for Kubernetes.
	ACK Scheduler = "ack"
	// Coscheduling is the plugin of kubernetes-sigs/scheduler-plugins, from v0.25.7.
	Coscheduling Scheduler = "coscheduling"
	// Volcano is volcano.sh's scheduler.
	Volcano Scheduler = "volcano"
	// Kueue admits a whole workload at once, and leaves binding to the stock scheduler.
	Kueue Scheduler = "kueue"
)

// ACKNodePool is the topology key of ACK's node pools, such as one on a low-latency deployment set.
const ACKNodePool = "alibabacloud.com/nodepool-id"

// MarkersBuilder describes a gang to a scheduler. Each method replaces its earlier value.
type MarkersBuilder struct {
	m Markers
}

// NewMarkers starts markers for a scheduler.
func NewMarkers(scheduler Scheduler) MarkersBuilder {
	return MarkersBuilder{Markers{scheduler: scheduler}}
}

// Colocate adds where the gang is to go. ACK and Kueue are told in their own
// terms; under the other two, pod affinity does the work.
func (b MarkersBuilder) Colocate(colocation Colocation) MarkersBuilder {
	b.m.colocation = colocation
	return b
}

// Queue sets Kueue's LocalQueue, which it needs, or Volcano's queue.
func (b MarkersBuilder) Queue(name string) MarkersBuilder {
	b.m.queue = name
	return b
}

// NodeSelectors sets the nodes among which ACK chooses a domain.
func (b MarkersBuilder) NodeSelectors(selectors ...metav1.LabelSelector) MarkersBuilder {
	b.m.nodeSelectors = make([]metav1.LabelSelector, len(selectors))
	for i := range selectors {
		selectors[i].DeepCopyInto(&b.m.nodeSelectors[i])
	}
	return b
}

// SchedulerName sets the name under which coscheduling or Volcano is installed,
// if that is not its chart's default.
func (b MarkersBuilder) SchedulerName(name string) MarkersBuilder {
	b.m.schedulerName = name
	return b
}

// Timeout sets how long coscheduling holds room for a gang that is not yet whole.
func (b MarkersBuilder) Timeout(timeout time.Duration) MarkersBuilder {
	b.m.timeout = timeout
	return b
}

// Build refuses whatever the scheduler would ignore.
func (b MarkersBuilder) Build() (Markers, error) {
	m, c := b.m, &b.m.colocation
	if known := []Scheduler{ACK, Coscheduling, Volcano, Kueue}; !slices.Contains(known, m.scheduler) {
		return Markers{}, check.Error(field.NotSupported(field.NewPath("scheduler"), string(m.scheduler), known))
	}
	var problems field.ErrorList
	only := func(name string, given bool, readers ...Scheduler) {
		if given && !slices.Contains(readers, m.scheduler) {
			problems = append(problems, field.Forbidden(field.NewPath(name), string(m.scheduler)+" has no such thing, so it would be silently ignored"))
		}
	}
	only("queue", m.queue != "", Kueue, Volcano)
	only("nodeSelectors", len(m.nodeSelectors) > 0, ACK)
	only("schedulerName", m.schedulerName != "", Coscheduling, Volcano)
	only("timeout", m.timeout != 0, Coscheduling)
	only("colocation.exclusive", c.rules.Exclusive, ACK, Coscheduling, Volcano)
	only("colocation.onePodPerNode", c.rules.OnePerNode, ACK, Coscheduling, Volcano)

	if m.queue != "" {
		problems = append(problems, check.Each(field.NewPath("queue"), m.queue, append(validation.IsDNS1123Subdomain(m.queue), validation.IsValidLabelValue(m.queue)...))...)
	} else if m.scheduler == Kueue {
		problems = append(problems, field.Required(field.NewPath("queue"), "Kueue ignores a workload that names no LocalQueue"))
	}
	if m.schedulerName != "" {
		problems = append(problems, check.Each(field.NewPath("schedulerName"), m.schedulerName, validation.IsDNS1123Subdomain(m.schedulerName))...)
	}
	if m.timeout < 0 || m.timeout > 24*time.Hour || m.timeout%time.Second != 0 {
		problems = append(problems, field.Invalid(field.NewPath("timeout"), m.timeout.String(), "must be whole seconds, up to 24h"))
	}
	for i := range m.nodeSelectors {
		problems = append(problems, check.Selector(field.NewPath("nodeSelectors").Index(i), &m.nodeSelectors[i])...)
	}
	if m.scheduler == ACK && len(m.nodeSelectors) > 0 && c.rules.RequiredKey() == "" {
		problems = append(problems, field.Required(field.NewPath("colocation"), "ACK's node selectors belong to a strict topology constraint"))
	}
	return check.Built(m, problems)
}

// Markers is a checked description of a gang for one scheduler. It is immutable.
type Markers struct {
	scheduler            Scheduler
	colocation           Colocation
	queue, schedulerName string
	nodeSelectors        []metav1.LabelSelector
	timeout              time.Duration
}

// OwnerLabels returns the labels for the Job or JobSet itself, where Kueue looks for its queue.
func (m Markers) OwnerLabels() map[string]string {
	if m.scheduler != Kueue {
		return nil
	}
	return map[string]string{kueue.QueueLabel: m.queue}
}
