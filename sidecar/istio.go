package sidecar

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

const (
	proxyContainer, setupContainer = "istio-proxy", "istio-init"
	injectKey, nativeKey           = istioPrefix + "inject", istioPrefix + "nativeSidecar"
)

// injectChoice returns what the pods say of injection, and whether in their labels or their annotations.
func (w *Workload) injectChoice() (choice, list string) {
	if choice, ok := w.Template.Labels[injectKey]; ok {
		return choice, "labels"
	} else if choice, ok = w.Template.Annotations[injectKey]; ok {
		return choice, "annotations"
	}
	return "", ""
}

func (w *Workload) injectsIstio(settings *clusterSettings) bool {
	choice, _ := w.injectChoice()
	return !settings.noIstio && choice != "false" && !w.Template.Spec.HostNetwork
}

func indexOf(containers []corev1.Container, name string) int {
	for i := range containers {
		if containers[i].Name == name {
			return i
		}
	}
	return -1
}

// ownContainer returns the workload's container of a name, or nil.
func (w *Workload) ownContainer(name string) *corev1.Container {
	for _, list := range [...][]corev1.Container{w.Template.Spec.Containers, w.Template.Spec.InitContainers} {
		if at := indexOf(list, name); at >= 0 {
			return &list[at]
		}
	}
	return nil
}

func (w *Workload) containerPath(name string) *field.Path {
	if at := indexOf(w.Template.Spec.Containers, name); at >= 0 {
		return field.NewPath("spec", "containers").Index(at)
	}
	return field.NewPath("spec", "initContainers").Index(indexOf(w.Template.Spec.InitContainers, name))
}

// ownValue returns what the workload's own istio-proxy container has for one of Istio's keys.
// The API server gives its lone limit a request before the injector sees it.
func (w *Workload) ownValue(k key) value {
	if own := w.ownContainer(proxyContainer); own != nil {
		lists := [...]corev1.ResourceList{own.Resources.Requests, own.Resources.Limits}
		for _, list := range lists[k%2:] {
			if quantity, has := list[resourceNames[k/2]]; has {
				return value{number: milli(quantity), set: true}
			}
		}
	}
	return value{}
}

// injectIstio adds the proxy and its setup. The injector lays the workload's own containers of those names over them.
func (b *Buffer) injectIstio(w *Workload, p *Prediction) (problems field.ErrorList) {
	if !p.istio {
		return nil
	}
	pod, given := &b.pod, resourcesOf(p.values[:queueCPURequest], istioCPURequest)
	given.fill(&b.istio)
	made := func(name string, scratch *corev1.ResourceRequirements) corev1.Container {
		own := w.ownContainer(name)
		if own == nil {
			return corev1.Container{Name: name, Resources: b.istio}
		}
		overlay(&scratch.Requests, b.istio.Requests, own.Resources.Limits)
		maps.Copy(scratch.Requests, own.Resources.Requests)
		if overlay(&scratch.Limits, b.istio.Limits, own.Resources.Limits); len(check.Resources(nil, scratch)) > 0 {
			problems = append(problems, check.Resources(w.containerPath(name).Child("resources"), scratch)...)
		}
		isOwn := func(c corev1.Container) bool { return c.Name == name }
		pod.Containers, pod.InitContainers = slices.DeleteFunc(pod.Containers, isOwn), slices.DeleteFunc(pod.InitContainers, isOwn)
		return corev1.Container{Name: name, Resources: *scratch}
	}
	setup, proxy := made(setupContainer, &b.setup), made(proxyContainer, &b.proxy)
	choice, own := w.Template.Annotations[nativeKey], &w.Template.Spec
	native := choice != "false" && (choice != "" || p.settings.nativeSidecars)
	switch {
	case indexOf(own.Containers, setupContainer) >= 0:
		problems = append(problems, field.Forbidden(w.containerPath(setupContainer), "Istio adds an init container of this name, so no pod could be created"))
	case !native && indexOf(own.InitContainers, proxyContainer) >= 0:
		problems = append(problems, field.Forbidden(w.containerPath(proxyContainer),
			"without native sidecars Istio adds a second container of this name, so no pod could be created; list it under containers, which suits both ways"))
	case native && choice != "true" && !p.settings.nativeSidecars && indexOf(own.Containers, proxyContainer) >= 0:
		problems = append(problems, field.Invalid(annotationPath(nativeKey), choice, `must be "true" or "false", or Istio adds a second istio-proxy and no pod can be created`))
	case native:
		b.restartAlways, proxy.RestartPolicy = corev1.ContainerRestartPolicyAlways, &b.restartAlways
		pod.InitContainers = slices.Insert(pod.InitContainers, 0, setup, proxy)
	default:
		pod.InitContainers, pod.Containers = append(pod.InitContainers, setup), append(pod.Containers, proxy)
	}
	return problems
}

// meetOwnProxy holds the settings against the workload's own istio-proxy container, and returns that one's CPU limit.
func (e *edit) meetOwnProxy() value {
	if e.w.ownContainer(proxyContainer) == nil || !e.w.injectsIstio(e.cluster.settings()) {
		return value{}
	}
	for k := range queueCPURequest {
		asked, own, limit := e.values[k], e.w.ownValue(k), e.w.ownValue(k|1)
		if !asked.set || !own.set || k.same(asked, own) {
			continue
		}
		path, have := e.w.containerPath(proxyContainer).Child("resources"), own.quantity(k)
		if allowed := limit.quantity(k); k%2 == 0 && limit.set && asked.number > limit.number {
			e.Fail(field.Invalid(path.Child("limits").Key(string(resourceNames[k/2])), allowed.String(),
				"Istio lays this container over its own, and the limit is below the request of "+asked.text+" that "+k.path(value{}).String()+" gives; raise or remove it"))
		} else {
			e.add(CodeShadowed, path, "remove it from the container", "its %s wins over the %s that %s asks for", &have, asked.text, k.path(value{}))
		}
	}
	return e.w.ownValue(istioCPULimit)
}

func (r *report) istio(t *Tuning, w *Workload, p *Prediction) {
	if choice, list := w.injectChoice(); list != "" && choice != "true" && choice != "false" && !p.settings.noIstio {
		r.add(CodeInjectUnclear, field.NewPath("metadata", list).Key(injectKey), `write "true" or "false"`,
			"newer Istio takes %q for no choice and follows the namespace, while older Istio may take it for a yes or a no", choice)
	}
	if own := w.ownContainer(proxyContainer); own != nil && own.Image == "auto" && !p.istio {
		r.add(CodeIdleSetting, w.containerPath(proxyContainer).Child("image"), "remove the container, or let Istio inject its proxy", "only Istio's injector fills this image in, and these pods are not injected, so they never start")
	}
	if !p.istio {
		for _, name := range []string{keySpecs[istioCPURequest].name, keySpecs[istioCPULimit].name, keySpecs[istioMemoryRequest].name, keySpecs[istioMemoryLimit].name, proxyConfigKey} {
			if _, set := w.Template.Annotations[name]; set {
				r.add(CodeIdleSetting, annotationPath(name), "leave Istio's settings out, or let it inject its proxy", "these pods get no istio-proxy")
				break
			}
		}
		return
	}
	for k := range queueCPURequest {
		if !p.proxy[k].set && !t.values.unlimited(k) && slices.ContainsFunc(p.values[:queueCPURequest], func(v value) bool { return v.set && v.from != fromCluster }) {
			r.add(CodeIstioResourcesPartial, annotationPath(keySpecs[k].name), "set all four, as IstioResources does",
				"it is missing, and the other annotations turn off the mesh's default for it")
		}
	}
	if _, configured := w.Template.Annotations[proxyConfigKey]; configured && p.EnvoyWorkers(-1) == -1 {
		r.add(CodeWorkerPerCore, annotationPath(proxyConfigKey), "give a positive concurrency, or follow the CPU limit",
			"Envoy starts a worker for every core of the node, whatever its CPU limit")
	}
}
