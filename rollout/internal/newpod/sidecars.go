package newpod

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/quantity"
	"github.com/berth/berth/internal/workload"
)

// workloadOf returns a template as a prediction takes it, with another spec if one is given.
func (p *Pod) workloadOf(t workload.Template, spec *corev1.PodSpec) *predict.Workload {
	read := predict.Read(t)
	read.Template.Labels = labels.Merge(p.runtimeMeta.Labels, read.Template.Labels)
	read.Template.Annotations = PassedOn(p.source.Template, p.source.Knative, labels.Merge(p.runtimeMeta.Annotations, read.Template.Annotations))
	if injected, known := p.hasIstio(read); known && !injected {
		read.Template.Labels = labels.Merge(read.Template.Labels, labels.Set{predict.InjectKey: "false"})
	}
	if spec != nil {
		read.Template.Spec = *spec
	}
	return read
}

// hasIstio reports whether Istio injects its proxy, if the namespace shows it, or the pods do and the choice has not changed.
func (p *Pod) hasIstio(read *predict.Workload) (injected, known bool) {
	const key = predict.InjectKey
	stored, wanted := p.source.Stored, cmp.Or(read.Template.Labels[key], read.Template.Annotations[key])
	choiceChanged := stored != nil && cmp.Or(stored.Labels()[key], stored.Annotations()[key]) != wanted
	if len(p.source.Neighbours) > 0 && !choiceChanged {
		return slices.ContainsFunc(p.source.Neighbours, func(pod *corev1.Pod) bool { return hasProxy(&pod.Spec) }), true
	}
	namespace := p.namespace()
	if namespace == nil {
		return false, false
	}
	all := labels.Merge(namespace.Labels().Strings(), read.Template.Labels)
	return all["istio-injection"] == "enabled" || all["istio.io/rev"] != "" || all[key] == "true", true
}

func hasProxy(spec *corev1.PodSpec) bool {
	return admit.ContainerNamed(spec, predict.ProxyContainer) != nil
}

// withSidecars returns the pod with the injected containers and Knative's defaults and, unless it has its server, KServe's.
func (p *Pod) withSidecars(read *predict.Workload, hasServer bool) *corev1.PodSpec {
	own := read.Template.Spec.Containers
	prediction, err := new(predict.Buffer).Predict(p.source.Cluster, read)
	if err != nil {
		return &read.Template.Spec // Admission names what is wrong with it.
	}
	spec := prediction.Pod.DeepCopy()
	for i := range own {
		resources := &spec.Containers[i].Resources
		if hasServer {
			*resources = *own[i].Resources.DeepCopy()
		}
		if read.Has().KnativeDefaults {
			fillKnativeDefaults(resources, p.source.Knative.Defaults)
		}
	}
	selectAccelerator(read, spec)
	admit.RequestLimits(spec)
	return spec
}

// fillKnativeDefaults reads keys such as revision-cpu-limit.
func fillKnativeDefaults(resources *corev1.ResourceRequirements, defaults map[string]string) {
	for key, text := range defaults {
		setting, isOfRevision := strings.CutPrefix(key, "revision-")
		amount, err := quantity.Parse(text)
		if !isOfRevision || err != nil {
			continue
		}
		if name, isLimit := strings.CutSuffix(setting, "-limit"); isLimit {
			admit.Fill(&resources.Limits, corev1.ResourceList{corev1.ResourceName(name): amount})
		} else if name, isRequest := strings.CutSuffix(setting, "-request"); isRequest {
			admit.Fill(&resources.Requests, corev1.ResourceList{corev1.ResourceName(name): amount})
		}
	}
}
