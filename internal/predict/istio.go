package predict

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// The containers that Istio injects, and what a pod says of them.
const (
	ProxyContainer = "istio-proxy"
	SetupContainer = "istio-init"
	InjectKey      = IstioPrefix + "inject"
	nativeKey      = IstioPrefix + "nativeSidecar"
	revisionLabel  = "istio.io/rev"
	DataplaneLabel = "istio.io/dataplane-mode"
)

// InjectChoice returns what the pods say of injection, and whether in their labels or their annotations.
func (w *Workload) InjectChoice() (choice string, list check.MetadataList) {
	if choice, ok := w.Template.Labels[InjectKey]; ok {
		return choice, check.LabelList
	}
	if choice, ok := w.Template.Annotations[InjectKey]; ok {
		return choice, check.AnnotationList
	}
	return "", ""
}

// InjectsIstio reports whether the pods get a proxy, which they are taken to unless they or the cluster say otherwise.
func (w *Workload) InjectsIstio(settings *Cluster) bool {
	choice, list := w.InjectChoice()
	switch {
	case choice == "false" || w.Template.Spec.HostNetwork:
		return false
	case choice == "true" && list == "labels" || w.Template.Labels[revisionLabel] != "":
		return true // The webhooks select on these labels in any namespace.
	case w.IsAmbient():
		return settings.AllIstio
	}
	return !settings.NoIstio
}

// IsAmbient reports whether the pods ask for Istio's mode without sidecars.
func (w *Workload) IsAmbient() bool { return w.Template.Labels[DataplaneLabel] == "ambient" }

// expectsIstio reports whether the cluster or the template gives any sign of a mesh.
func (w *Workload) expectsIstio(settings *Cluster) bool {
	if choice, _ := w.InjectChoice(); settings.AllIstio || choice == "true" || w.Template.Labels[revisionLabel] != "" {
		return true
	}
	var own Values
	own.Read(w.Template.Annotations, QueueCPURequest)
	return own.Count() > 0 || w.Template.Annotations[ProxyConfigKey] != ""
}

func indexOf(containers []corev1.Container, name string) int {
	for i := range containers {
		if containers[i].Name == name {
			return i
		}
	}
	return -1
}

// OwnContainer returns the workload's container of a name, or nil.
func (w *Workload) OwnContainer(name string) *corev1.Container {
	for _, list := range [...][]corev1.Container{w.Template.Spec.Containers, w.Template.Spec.InitContainers} {
		if at := indexOf(list, name); at >= 0 {
			return &list[at]
		}
	}
	return nil
}

// ContainerPath returns the place of the workload's container of a name.
func (w *Workload) ContainerPath(name string) *field.Path {
	return w.Paths.ContainerNamed(&w.Template.Spec, name)
}

// OwnValue returns what the workload's own istio-proxy container has for one of Istio's keys.
// The API server gives its lone limit a request before the injector sees it.
func (w *Workload) OwnValue(k Key) Value {
	own := w.OwnContainer(ProxyContainer)
	if own == nil {
		return Value{}
	}
	amount, has := own.Resources.Requests[k.Resource()]
	if k.IsLimit() || !has {
		amount, has = own.Resources.Limits[k.Resource()]
	}
	if !has {
		return Value{}
	}
	return Value{Number: Milli(amount), Set: true}
}

// injectIstio adds the proxy and its setup. The injector lays the workload's own containers of those names over them.
func (b *Buffer) injectIstio(w *Workload, p *Prediction) (problems field.ErrorList) {
	if !p.Istio {
		return nil
	}
	pod, given := &b.pod, resourcesOf(p.Values[:QueueCPURequest], IstioCPURequest)
	given.Fill(&b.istio)
	made := func(name string, scratch *corev1.ResourceRequirements) corev1.Container {
		own := w.OwnContainer(name)
		if own == nil {
			return corev1.Container{Name: name, Resources: b.istio}
		}
		overlay(&scratch.Requests, b.istio.Requests, own.Resources.Limits)
		maps.Copy(scratch.Requests, own.Resources.Requests)
		overlay(&scratch.Limits, b.istio.Limits, own.Resources.Limits)
		if len(check.Resources(nil, scratch)) > 0 {
			problems = append(problems, check.Resources(w.ContainerPath(name).Child("resources"), scratch)...)
		}
		isOwn := func(c corev1.Container) bool { return c.Name == name }
		pod.Containers, pod.InitContainers = slices.DeleteFunc(pod.Containers, isOwn), slices.DeleteFunc(pod.InitContainers, isOwn)
		return corev1.Container{Name: name, Resources: *scratch}
	}
	setup, proxy := made(SetupContainer, &b.setup), made(ProxyContainer, &b.proxy)
	choice, own := w.Template.Annotations[nativeKey], &w.Template.Spec
	native := choice != "false" && (choice != "" || p.Settings.nativeSidecars)
	switch {
	case indexOf(own.Containers, SetupContainer) >= 0:
		problems = append(problems, field.Forbidden(w.ContainerPath(SetupContainer), "Istio adds an init container of this name, so no pod could be created"))
	case !native && indexOf(own.InitContainers, ProxyContainer) >= 0:
		problems = append(problems, field.Forbidden(w.ContainerPath(ProxyContainer),
			"without native sidecars Istio adds a second container of this name, so no pod could be created; list it under containers, which suits both ways"))
	case native && choice != "true" && !p.Settings.nativeSidecars && indexOf(own.Containers, ProxyContainer) >= 0:
		problems = append(problems, field.Invalid(w.Paths.Annotation(nativeKey), choice, `must be "true" or "false", or Istio adds a second istio-proxy and no pod can be created`))
	case native:
		b.restartAlways, proxy.RestartPolicy = corev1.ContainerRestartPolicyAlways, &b.restartAlways
		pod.InitContainers = slices.Insert(pod.InitContainers, 0, setup, proxy)
	default:
		pod.InitContainers, pod.Containers = append(pod.InitContainers, setup), append(pod.Containers, proxy)
	}
	return problems
}
