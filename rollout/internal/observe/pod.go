package observe

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/quantity"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// newPod is a pod of the desired template, as the controllers and admission will leave it.
type newPod struct {
	corev1.PodSpec
	refusals []admit.Refusal
	// sample is a running pod that showed what the cluster adds, or nil.
	sample *corev1.Pod
	// showsNodes says that it also showed what is added to the selector and the tolerations.
	showsNodes bool
	// confinedUnseen says that the namespace's node selector has been added, though no pod shows that it is.
	confinedUnseen bool
	// unlearnt are the refusals that hold without what the sample showed.
	unlearnt []admit.Refusal
	// runtimeUnknown says that the model's container is a guess, and noRuntime that KServe will find none.
	runtimeUnknown, noRuntime bool
}

// measure works out the new pod, and from it the goal's bounds and cost. Each layer is taken from
// the objects that decide it if those were read, and otherwise from what it did to the running template.
func (c *Component) measure() {
	prediction, err := new(predict.Buffer).Predict(c.cluster, c.workloadOf(c.Template, nil))
	if c.Record(nil, err); err != nil {
		return
	}
	stored, running := c.runningTemplate()
	spec := c.asWritten(c.Template)
	hasServer := c.IsMultiNode() && !c.pod.runtimeUnknown || !c.IsMultiNode() && c.NeedsRuntime() && c.addRuntime(spec, stored, running)
	wanted := c.withSidecars(c.workloadOf(c.Template, spec), hasServer)
	c.pod.PodSpec = *wanted.Template.Spec.DeepCopy()
	if c.pod.unlearnt = c.seen.rules.Admit(c.pod.DeepCopy()); running {
		c.learnFromPod(stored)
	}
	c.pod.refusals = append(c.confine(), c.seen.rules.Admit(&c.pod.PodSpec)...)
	if c.Goal.MinReplicas, c.Goal.MaxReplicas = prediction.Bounds(); c.IsPlain() {
		c.Goal.MinReplicas, c.Goal.MaxReplicas, c.State.Headroom = c.Replicas(), c.Replicas(), 0
	}
	if c.Goal.Cost = c.Costs[c.Component()]; c.Goal.Cost == nil {
		c.Goal.Cost = podcost.Plus(rollout.PodCost(c.pod.PodSpec), c.claimsOfTemplate(), 1)
	}
}

// runningTemplate returns the stored template, in the live service or the replaced one, of which the cluster has made something.
func (c *Component) runningTemplate() (workload.Template, bool) {
	for _, doc := range []*object.Doc{c.Live, c.Replaced} {
		if t, ok := c.Within(doc); ok && (doc == c.Live || c.runsRaw(doc) == c.IsRaw()) && (c.madeOf(t) != nil || len(c.podsIn(doc.Name())) > 0) {
			return t, true
		}
	}
	return workload.Template{}, false
}

// madeOf returns the Knative Service or the Deployment that runs a stored template, or nil.
func (c *Component) madeOf(stored workload.Template) *object.Doc {
	if c.IsPlain() || c.IsMultiNode() {
		return nil
	}
	if c.IsRaw() {
		if deployments := c.deploymentsOf(stored.Doc().Name()); len(deployments) > 0 {
			return deployments[0]
		}
	}
	return c.knativeServiceOf(stored.Doc().Name())
}

// asWritten returns a copy of a template's pod, with the containers' names and the model's volume that the webhooks give it.
func (c *Component) asWritten(t workload.Template) *corev1.PodSpec {
	spec, unnamed := t.Made(), 0
	for i := range spec.Containers {
		switch name := &spec.Containers[i].Name; {
		case c.OnKServe() && i == 0 && t.Follows:
			*name = workload.WorkerContainer
		case c.OnKServe() && i == 0:
			*name = workload.ModelContainer
		case *name == "" && len(spec.Containers) == 1:
			*name = "user-container"
		case *name == "":
			*name, unnamed = "user-container-"+strconv.Itoa(unnamed), unnamed+1
		}
	}
	if c.OnKServe() && t.MountsClaim() {
		spec.Volumes = append(spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}})
	}
	return spec
}

// addRuntime gives the pod what its ServingRuntime has, and reports whether anything showed that.
func (c *Component) addRuntime(spec *corev1.PodSpec, stored workload.Template, running bool) bool {
	if c.seen.listed[workload.ServingRuntime] {
		runtime := c.Runtime(c.seen.labelled(workload.ServingRuntime, nil), c.seen.labelled(workload.ClusterServingRuntime, nil))
		if runtime != nil {
			given := object.PodSpec(runtime.Field("spec"))
			if len(spec.Tolerations) > 0 {
				given.Tolerations = nil
			}
			inherit(spec, &corev1.PodSpec{}, &given)
			return true
		}
		c.pod.noRuntime = c.seen.listed[workload.ClusterServingRuntime]
	}
	if c.pod.runtimeUnknown = !running || c.Server() != stored.Server(); !running {
		return false
	}
	if c.pod.runtimeUnknown && c.Costs[c.Component()] == nil && !c.pod.noRuntime {
		c.Spec.Note(rollout.CodeCostAssumed, "its ServingRuntime may change, and the new one's resources are taken to be the old one's", "give the component's cost in the options")
	}
	made := c.madeOf(stored)
	if made == nil {
		return false
	}
	before, after := c.asWritten(stored), object.PodSpec(workload.TemplateOf(made).Spec)
	// Until KServe has passed the stored template on, what that says in so many words is all that is sure.
	if workload.TemplateOf(made).Annotation(record.Goal).Text() != stored.Annotation(record.Goal).Text() {
		before = &corev1.PodSpec{}
	}
	inherit(spec, before, &after)
	return true
}

// workloadOf returns a template as a prediction takes it, with another spec if one is given.
func (c *Component) workloadOf(t workload.Template, spec *corev1.PodSpec) *predict.Workload {
	read := predict.Read(t)
	read.Template.Annotations = c.passedOn(read.Template.Annotations)
	if injected, known := c.hasIstio(read); known && !injected {
		read.Template.Labels = labels.Merge(read.Template.Labels, labels.Set{istioLabel: "false"})
	}
	if spec != nil {
		read.Template.Spec = *spec
	}
	return read
}

const istioLabel = "sidecar.istio.io/inject"

// hasIstio reports whether Istio injects its proxy, if the namespace shows it, or the pods do and the choice has not changed.
func (c *Component) hasIstio(read *predict.Workload) (injected, known bool) {
	changed := c.Stored != nil && cmp.Or(c.Stored.Labels()[istioLabel], c.Stored.Annotations()[istioLabel]) != cmp.Or(read.Template.Labels[istioLabel], read.Template.Annotations[istioLabel])
	pods := c.pods()
	if len(pods) == 0 {
		pods = c.ownPods()
	}
	if len(pods) > 0 && !changed {
		return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return named(&pod.Spec, "istio-proxy") != nil }), true
	}
	namespace := c.seen.docs[namespaceKind][c.seen.namespace]
	if namespace == nil {
		return false, false
	}
	all := labels.Merge(namespace.Labels().Strings(), read.Template.Labels)
	return all["istio-injection"] == "enabled" || all["istio.io/rev"] != "" || all[istioLabel] == "true", true
}

// withSidecars adds the containers that are injected, and the defaults of Knative's and, unless the pod has its server, of KServe's configuration.
func (c *Component) withSidecars(read *predict.Workload, hasServer bool) *predict.Workload {
	own := read.Template.Spec.Containers
	prediction, err := new(predict.Buffer).Predict(c.cluster, read)
	if err != nil {
		return read // Admission names what is wrong with it.
	}
	spec := prediction.Pod.DeepCopy()
	for i := range own {
		resources := &spec.Containers[i].Resources
		if hasServer {
			*resources = *own[i].Resources.DeepCopy()
		}
		for key, text := range c.Cluster.Knative.Defaults {
			name, isLimit := strings.CutSuffix(strings.TrimPrefix(key, "revision-"), "-limit")
			name, isRequest := strings.CutSuffix(name, "-request")
			if amount, err := quantity.Parse(text); err != nil || c.IsRaw() || !strings.HasPrefix(key, "revision-") {
				continue
			} else if isLimit {
				admit.Fill(&resources.Limits, corev1.ResourceList{corev1.ResourceName(name): amount})
			} else if isRequest {
				admit.Fill(&resources.Requests, corev1.ResourceList{corev1.ResourceName(name): amount})
			}
		}
	}
	// KServe's webhook for pods does this.
	if accelerator := read.Template.Annotations["serving.kserve.io/gke-accelerator"]; c.OnKServe() && accelerator != "" && hasKey(podcost.List(spec, podcost.Limits), "nvidia.com/gpu") {
		spec.NodeSelector = labels.Merge(spec.NodeSelector, labels.Set{"cloud.google.com/gke-accelerator": accelerator})
	}
	admit.RequestLimits(spec)
	read.Template.Spec = *spec
	return read
}

// learnFromPod adds what the cluster added to a running pod, on top of the template that it was made from.
func (c *Component) learnFromPod(stored workload.Template) {
	name, stamp := stored.Doc().Name(), stored.Annotation(record.Goal).Text()
	pods, latest := slices.DeleteFunc(c.podsIn(name), func(pod *corev1.Pod) bool { return !c.Makes(pod.Labels) }), c.routeOf(name).LatestCreated
	if len(pods) == 0 {
		return
	} else if c.IsPlain() {
		// After an update without a stamp, the youngest is of the live template.
		slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	}
	sample := pods[max(slices.IndexFunc(pods, func(pod *corev1.Pod) bool {
		return cmp.Or(pod.Labels[workload.RevisionLabel], pod.Annotations[record.Goal]) == cmp.Or(latest, stamp)
	}), 0)].DeepCopy()
	if c.pod.sample = sample; c.seen.rules.LimitRanges != nil {
		admit.WithoutDefaults(sample)
	}
	// LeaderWorkerSet holds each worker to the domain of its own leader.
	if c.Group != nil {
		delete(sample.Spec.NodeSelector, stored.Doc().Annotations().Key(c.Group.ExclusiveAnnotation).Text())
	}
	before, isMade := c.workloadOf(stored, c.asWritten(stored)), true
	switch revision, made := c.seen.docs[workload.Revision][sample.Labels[workload.RevisionLabel]], c.madeOf(stored); {
	case revision != nil && revision.Field("spec").Exists():
		before.Template.Spec, before.Template.Annotations = object.PodSpec(revision.Field("spec")), revision.Annotations().Strings()
	case c.IsRaw() && made != nil && workload.TemplateOf(made).Annotation(record.Goal).Text() == sample.Annotations[record.Goal] && workload.TemplateOf(made).Spec.Exists():
		before.Template.Spec = object.PodSpec(workload.TemplateOf(made).Spec)
	case sample.Annotations[record.Goal] != stamp:
		// Its own template is gone, so it shows only which containers are injected.
		before.Template.Spec = sample.Spec
		before.Template.Spec.Containers = slices.DeleteFunc(slices.Clone(sample.Spec.Containers), func(own corev1.Container) bool { return named(&c.pod.PodSpec, own.Name) == nil })
		before.Template.Spec.InitContainers, before.Template.Spec.Tolerations, before.Template.Spec.NodeSelector = nil, nil, nil
	default:
		isMade = false
	}
	written, after := c.pod.PodSpec, sample.Spec
	// What another RuntimeClass has added cannot be told from the rest.
	if c.pod.showsNodes = after.RuntimeClassName == nil || same(after.RuntimeClassName, c.pod.RuntimeClassName); !c.pod.showsNodes {
		after.NodeSelector, after.Tolerations = before.Template.Spec.NodeSelector, before.Template.Spec.Tolerations
	}
	inherit(&c.pod.PodSpec, &c.withSidecars(before, isMade).Template.Spec, &after)
	if c.seen.rules.PriorityClasses != nil {
		c.pod.PriorityClassName, c.pod.Priority, c.pod.PreemptionPolicy = written.PriorityClassName, written.Priority, written.PreemptionPolicy
	}
}

// confine applies the namespace's node selector. Only a running pod shows whether the API server heeds it.
func (c *Component) confine() []admit.Refusal {
	namespace := c.seen.docs[namespaceKind][c.seen.namespace]
	if namespace == nil {
		return nil
	}
	selector, _ := labels.ConvertSelectorToLabelsMap(namespace.Annotations().Key("scheduler.alpha.kubernetes.io/node-selector").Text()) // Under a bad one no pod is created, and the wait says so.
	if sample := c.pod.sample; len(selector) == 0 || sample != nil && !labels.ValidatedSetSelector(selector).Matches(labels.Set(sample.Spec.NodeSelector)) {
		return nil
	}
	c.pod.confinedUnseen = c.pod.sample == nil
	return admit.Confine(&c.pod.PodSpec, selector, "the namespace")
}
