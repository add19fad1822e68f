package platform

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/internal/admit"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/volume"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/startup"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/newpod"
	"github.com/berth/berth/rollout/internal/room"
)

// predictPods works out the new pods, and from them the goal's bounds and cost. That of a group is for all of it.
func (c *Component) predictPods() {
	for _, part := range c.parts() {
		part.pod = newpod.Predict(part.podSource())
		if c.Group != nil {
			c.Goal.Cost = podcost.Plus(c.Goal.Cost, part.pod.Cost, part.Size)
		} else {
			c.Goal.Cost = part.pod.Cost
		}
	}
	c.Goal.MinReplicas, c.Goal.MaxReplicas = c.maker.bounds(c.pod.MinReplicas, c.pod.MaxReplicas)
	c.Goal.Fields = engine.Fields{
		Root:       c.Desired.Root,
		Bounds:     c.maker.boundsField().Path(),
		Strategy:   c.Strategy().Path(),
		Name:       c.Meta.Field("name").Path(),
		Autoscaler: c.Desired.Annotations().Key(workload.AutoscalerAnnotation).Path(),
	}
	if hasNoAutoscaler := c.Kind.Update != nil; hasNoAutoscaler {
		c.State.Headroom = 0
	}
}

func (c *Component) podSource() newpod.Source {
	source := newpod.Source{
		Template:       c.Template,
		Seen:           c.seen,
		Cluster:        c.cluster,
		Knative:        c.Cluster.Knative,
		Kubernetes:     c.Cluster.Kubernetes,
		Cost:           c.Costs[c.Component()],
		SizedByRuntime: c.sizedByRuntime,
		Stored:         c.Stored,
		Neighbours:     c.pods(),
		Running:        c.runningIn(c.Live),
	}
	if len(source.Neighbours) == 0 {
		source.Neighbours = c.ownPods()
	}
	if source.Running == nil && c.runsRaw(c.Replaced) == c.IsRaw() {
		source.Running = c.runningIn(c.Replaced)
	}
	return source
}

// runningIn returns the component's template in a service, which may be nil, if the cluster has made something of it.
func (c *Component) runningIn(service *object.Doc) *newpod.Running {
	stored, has := c.Within(service)
	if !has {
		return nil
	}
	running := &newpod.Running{Template: stored, Made: c.maker.passedOnTo(service.Name()), Pods: c.podsIn(service.Name())}
	if running.Made == nil && len(running.Pods) == 0 {
		return nil
	}
	return running
}

func (c *Component) checkAdmission() {
	if c.Written || c.Policy.Aborts() {
		return
	}
	for _, part := range c.parts() {
		part.pod.CheckAdmission()
		written := part.Pod()
		startup.Review(part.Template, &written.Spec, c.cluster.ProgressDeadline)
	}
}

func (c *Component) podsPerReplica() int {
	if c.Group == nil {
		return 1
	}
	return c.Group.Size
}

// unique stands for the value of a label that only the cluster will know, and that no other pod has.
const unique = "(new)"

func (c *Component) newLabels() map[string]string {
	all := labels.Merge(c.PodLabels(), labels.Set{workload.HashLabel: unique})
	if c.Group != nil {
		all[c.Group.GroupKey] = unique
	}
	c.maker.addLabels(all)
	return all
}

// ownVolumes returns those of each pod that gets claims of its own, and what the claims that are yet to be made take of a quota.
func (c *Component) ownVolumes() (all []room.PodVolumes, toMake corev1.ResourceList) {
	templates := c.ClaimTemplates()
	if len(templates) == 0 || c.Goal.MinReplicas*c.podsPerReplica() > check.MaxReplicas {
		return nil, nil
	}
	missing, claimsWereRead := make([]int, len(templates)), c.seen.Has(listed.VolumeClaim)
	for ordinal := range c.Goal.MinReplicas {
		for _, pod := range c.Kind.Update.PodNames(c.Desired.Doc, ordinal) {
			own := room.PodVolumes{Pod: pod}
			for i := range templates {
				name := templates[i].Name + "-" + pod
				if claimsWereRead && c.seen.Named(listed.VolumeClaim, name) == nil {
					missing[i]++
					own.Volumes = append(own.Volumes, volume.OfTemplate(&templates[i]))
				} else {
					own.Volumes = append(own.Volumes, volume.OfClaim(templates[i].Name, name))
				}
			}
			all = append(all, own)
		}
	}
	for i, count := range missing {
		if count > 0 {
			toMake = podcost.Plus(toMake, admit.VolumeCost(&templates[i].Spec), count)
		}
	}
	return all, toMake
}

// objectsToMake returns what writing the templates that are still to be written makes, besides pods, in a quota's words.
func (s *Service) objectsToMake() (made corev1.ResourceList) {
	var resources []string
	if s.Live == nil {
		resources = append(resources, s.Desired.Kind.Resource().GroupResource().String())
	}
	for _, c := range s.Components {
		_, claims := c.ownVolumes()
		made = podcost.Plus(made, claims, 1)
		if !c.Written {
			resources = append(resources, c.maker.objects()...)
		}
	}
	for _, resource := range resources {
		made = podcost.Plus(made, admit.Count(corev1.ResourceName("count/"+resource), 1), 1)
	}
	if services, has := made["count/services"]; has {
		made[corev1.ResourceServices] = services
	}
	return made
}
