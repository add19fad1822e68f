package admit

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/sorted"
)

func (r *Rules) fillLimits(spec *corev1.PodSpec) {
	for i := range r.LimitRanges {
		items := r.LimitRanges[i].Spec.Limits
		// Within one LimitRange the last item wins.
		for j := len(items) - 1; j >= 0; j-- {
			for _, c := range Containers(spec) {
				if item := &items[j]; item.Type == corev1.LimitTypeContainer {
					// The API server fills a LimitRange in like this, and a manifest may not have been there.
					for _, defaults := range [...]corev1.ResourceList{item.Default, item.Max} {
						Fill(&c.Resources.Limits, defaults)
					}
					for _, defaults := range [...]corev1.ResourceList{item.DefaultRequest, item.Default, item.Max, item.Min} {
						Fill(&c.Resources.Requests, defaults)
					}
				}
			}
		}
	}
}

// WithoutDefaults takes out of a pod the values that a LimitRange gave it, as its annotation lists them:
// "LimitRanger plugin set: cpu, memory request for container a; cpu limit for init container b".
func WithoutDefaults(pod *corev1.Pod) {
	entries, _ := strings.CutPrefix(pod.Annotations["kubernetes.io/limit-ranger"], "LimitRanger plugin set: ")
	for _, entry := range strings.Split(entries, "; ") {
		what, whose, _ := strings.Cut(entry, " for ")
		for _, c := range Containers(&pod.Spec) {
			names, isLimit := strings.CutSuffix(strings.TrimSuffix(what, " request"), " limit")
			for _, name := range strings.Split(names, ", ") {
				if own := strings.HasSuffix(whose, "container "+c.Name); own && isLimit {
					delete(c.Resources.Limits, corev1.ResourceName(name))
				} else if own {
					delete(c.Resources.Requests, corev1.ResourceName(name))
				}
			}
		}
	}
}

// checkWithinLimits finds the values that contradict each other once the defaults are in.
func checkWithinLimits(spec podcost.Spec) (refusals []Refusal) {
	pod := ptr.Deref(spec.PodLevel, corev1.ResourceRequirements{})
	for _, c := range Containers(spec.PodSpec) {
		for _, name := range sorted.Keys(c.Resources.Limits) {
			request, limit := c.Resources.Requests[name], c.Resources.Limits[name]
			if request.Cmp(limit) > 0 {
				refusals = append(refusals, Refusal{Container: c.Name, Field: requestField(name), Why: fmt.Sprintf("its request of %s is above the limit that it gets, %s", &request, &limit)})
			}
			if most, limited := pod.Limits[name]; limited && limit.Cmp(most) > 0 {
				refusals = append(refusals, Refusal{Container: c.Name, Field: limitField(name), Why: fmt.Sprintf("its limit of %s is above the pod's, %s", &limit, &most)})
			}
		}
	}
	for _, name := range sorted.Keys(pod.Requests) {
		if most := pod.Requests[name]; podcost.OfContainers(spec.PodSpec, name) > podcost.ValueOf(name, most) {
			refusals = append(refusals, Refusal{Field: requestField(name), Why: "its containers request more than its own " + most.String()})
		}
	}
	return refusals
}

func (r *Rules) checkLimits(spec podcost.Spec) (refusals []Refusal) {
	bare := spec.WithoutOverhead()
	whole := corev1.ResourceRequirements{Requests: podcost.List(bare, podcost.Requests), Limits: podcost.List(bare, podcost.Limits)}
	for i := range r.LimitRanges {
		for _, item := range r.LimitRanges[i].Spec.Limits {
			whose := "the LimitRange " + r.LimitRanges[i].Name
			if item.Type == corev1.LimitTypePod {
				refusals = append(refusals, checkItem(&item, "", whole, whose)...)
			}
			for _, c := range Containers(spec.PodSpec) {
				if item.Type == corev1.LimitTypeContainer {
					refusals = append(refusals, checkItem(&item, c.Name, c.Resources, whose)...)
				}
			}
		}
	}
	return refusals
}

func checkItem(item *corev1.LimitRangeItem, container string, have corev1.ResourceRequirements, whose string) (refusals []Refusal) {
	refuse := func(field Field, why string) {
		refusals = append(refusals, Refusal{Container: container, Field: field, Why: whose + " " + why})
	}
	for _, name := range sorted.Keys(item.Min) {
		bound, request := item.Min[name], have.Requests[name]
		if _, given := have.Requests[name]; !given || request.Cmp(bound) < 0 {
			refuse(requestField(name), fmt.Sprintf("needs a request of at least %s, and it is %s", &bound, &request))
		}
	}
	for _, name := range sorted.Keys(item.Max) {
		bound, request := item.Max[name], have.Requests[name]
		if limit, given := have.Limits[name]; !given {
			refuse(limitField(name), fmt.Sprintf("needs a limit, of at most %s", &bound))
		} else if limit.Cmp(bound) > 0 || request.Cmp(bound) > 0 {
			refuse(limitField(name), fmt.Sprintf("allows at most %s, and it has a request of %s and a limit of %s", &bound, &request, &limit))
		}
	}
	for _, name := range sorted.Keys(item.MaxLimitRequestRatio) {
		ratio, request, limit := item.MaxLimitRequestRatio[name], have.Requests[name], have.Limits[name]
		if request.IsZero() || limit.IsZero() || float64(limit.MilliValue())/float64(request.MilliValue())*1000 > float64(ratio.MilliValue()) {
			refuse(limitField(name), fmt.Sprintf("needs a limit of at most %s times the request, and they are %s and %s", &ratio, &limit, &request))
		}
	}
	return refusals
}
