package observe

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/fit/turnover"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/planner"
)

// readNodes takes the caller's snapshot, or makes one of the lists.
func (s *Service) readNodes() {
	if s.snapshot = cmp.Or(s.fellows[0].snapshot, s.hostsSnapshot()); s.snapshot != nil || s.SkipRoom || !s.seen.listed[nodeKind] || !s.seen.hasAllPods() {
		return
	}
	if len(s.seen.nodes) > gang.MaxNodes {
		s.Desired.Fail(field.TooMany(field.NewPath("observed").Key(nodeKind.Name), len(s.seen.nodes), gang.MaxNodes))
		return
	}
	nodes, problems := snapshot.New(s.seen.nodes, nil, nil, nil)
	room, ofPods := nodes.WithPods(slices.Concat(s.seen.pods, s.seen.foreignPods))
	s.snapshot = &room
	s.Desired.Fail(check.Under(field.NewPath("observed"), check.Error(append(problems, ofPods...)...))...)
}

func (c *Component) observeNodes() {
	if c.snapshot != nil {
		c.State.Nodes = c.asker(nil)
	}
}

// Crowded returns the state if the pods that earlier components replace with another shape land at their worst, and whether there are any.
func (c *Component) Crowded() (engine.State, bool) {
	state := c.State
	if state.Nodes = c.asker(c.movers); c.snapshot == nil || c.movers == nil {
		return engine.State{}, false
	}
	return state, true
}

// asker returns a function that works each answer out once.
func (c *Component) asker(movers []turnover.Rival) func(engine.NodeQuestion) planner.NodeRoom {
	type question struct {
		from, to   string
		keep, want int
	}
	answers := map[question]planner.NodeRoom{}
	return func(q engine.NodeQuestion) planner.NodeRoom {
		key := question{q.From, q.To, q.MinReady, q.Replicas}
		if _, known := answers[key]; !known {
			answers[key] = c.askNodes(q, slices.Concat(c.rivals, movers))
		}
		return answers[key]
	}
}

func (c *Component) askNodes(q engine.NodeQuestion, rivals []turnover.Rival) (room planner.NodeRoom) {
	if c.Group != nil {
		return c.askNodesForGroups(q, rivals)
	}
	placed := slices.DeleteFunc(slices.Clone(c.podsOf[q.To]), isExiting)
	question := turnover.Question{Own: c.ownOnNodes(), Old: c.podsOf[q.From], New: placed, Keep: q.MinReady, Want: q.Replicas, Rivals: rivals}
	if q.From == "" {
		question.Old = c.outgoing
	}
	if question.Pod, room.MayBeLess = c.podFor(q.To); question.Pod == nil {
		return planner.NodeRoom{}
	}
	frontier := turnover.OfPods(c.snapshot, question)
	room.Pods, room.Placed, room.Displaced, room.Limit = frontier.Pods, frontier.Placed, frontier.Displaced, frontier.Limit
	if room.MayBeMore = cmp.Or(c.mayBeMore(&question.Pod.Spec, &frontier, len(c.podsOf[q.To]) > 0), room.MayBeLess); frontier.Unmodelled != "" {
		room.MayBeLess = "the room is counted without " + frontier.Unmodelled
	}
	return room
}

// ownOnNodes tells a snapshot the component's pods. Where no label names their owner, those of their revisions do.
func (c *Component) ownOnNodes() (all []fit.Pods) {
	key, values := c.Kind.OwnerLabel, namesOf(c.Desired, c.Replaces)
	if key == "" {
		key, values = c.Kind.Update.RevisionLabel, nil
		for _, pod := range c.ownPods() {
			values = append(values, pod.Labels[key])
		}
		slices.Sort(values)
	}
	for _, value := range slices.Compact(values) {
		own := fit.Pods{Key: key, Value: value, Namespace: c.seen.namespace, Role: c.Role}
		if c.Kind.RoleLabel != "" {
			own.Controller = &fit.Controller{RoleKey: c.Kind.RoleLabel}
		}
		all = append(all, own)
	}
	return all
}

func (c *Component) mayBeMore(pod *corev1.PodSpec, frontier *turnover.Frontier, exists bool) string {
	switch {
	case c.Cluster.NodesCanBeAdded:
		return "nodes can be added"
	case c.snapshot.Scaler() != "":
		return c.snapshot.Scaler() + " may add nodes"
	case c.snapshot.Len() == 0:
		return "the cluster has no node yet"
	case frontier.Preempts:
		return "the new pods may preempt others"
	case frontier.Exiting:
		return "other pods are terminating"
	case frontier.Inexact:
		return "there are too many ways to place the pods to try them all"
	case cmp.Or(pod.SchedulerName, corev1.DefaultSchedulerName) != corev1.DefaultSchedulerName:
		return "the scheduler " + pod.SchedulerName + " has rules of its own"
	case exists:
		return ""
	case c.pod.confinedUnseen:
		return "the API server may not heed the namespace's node selector"
	case pod.Priority == nil && (pod.PriorityClassName != "" || c.pod.sample == nil):
		return "the pods' priority is not known, and they may preempt others"
	}
	// Some clusters give a pod that asks for a device a toleration of the taint of that name.
	for _, name := range sorted.Keys(podcost.List(pod, podcost.Requests)) {
		tolerated := slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool { return t.Key == "" || t.Key == string(name) })
		if !tolerated && c.snapshot.HasTaint(string(name)) && (!c.pod.showsNodes || !hasKey(podcost.List(&c.pod.sample.Spec, podcost.Requests), name)) {
			return "the API server may add a toleration of " + string(name)
		}
	}
	return ""
}

// podFor returns a pod of a revision, or nil, and what makes its size a guess.
func (c *Component) podFor(revision string) (_ *corev1.Pod, guess string) {
	if pods := c.podsOf[revision]; len(pods) > 0 {
		pod := *pods[0]
		pod.Spec.NodeName = ""
		return &pod, ""
	}
	pod := &corev1.Pod{Spec: c.pod.PodSpec}
	pod.Namespace, pod.Labels = c.seen.namespace, c.newLabels()
	switch r := c.Revision(revision); {
	case revision != "" && revision != c.Goal.Revision && (r == nil || r.Deployment == nil):
		return nil, ""
	case revision != "" && revision != c.Goal.Revision:
		made := workload.TemplateOf(r.Deployment)
		pod.Labels, pod.Spec = made.Labels(), object.PodSpec(made.Spec)
		inherit(&pod.Spec, &corev1.PodSpec{}, &corev1.PodSpec{NodeSelector: c.addedSelector(), Tolerations: c.pod.Tolerations, Priority: c.pod.Priority})
		return pod, ""
	case c.Costs[c.Component()] != nil:
		requests := corev1.ResourceList{}
		for name, quantity := range c.Goal.Cost {
			if name = podcost.PlainName(name); name != corev1.ResourcePods && !strings.HasPrefix(string(name), "limits.") && !podcost.IsOfClaims(name) {
				requests[name] = quantity
			}
		}
		pod.Spec.Containers, pod.Spec.InitContainers, pod.Spec.Overhead = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}, nil, nil
	case c.pod.runtimeUnknown:
		return pod, "the model's ServingRuntime was not read"
	}
	if pod.Spec.RuntimeClassName != nil && c.seen.rules.RuntimeClasses == nil && (c.pod.sample == nil || !same(pod.Spec.RuntimeClassName, c.pod.sample.Spec.RuntimeClassName)) {
		guess = "the pods' RuntimeClass was not read"
	}
	return pod, guess
}

// addedSelector returns what the cluster adds to the node selector of the component's pods.
func (c *Component) addedSelector() map[string]string {
	added, own := maps.Clone(c.pod.NodeSelector), c.Pod().Spec.NodeSelector
	maps.DeleteFunc(added, func(key, _ string) bool { return own[key] != "" })
	return added
}

// newLabels returns those of a new pod. A value that only the cluster will know is one that no other pod has.
func (c *Component) newLabels() map[string]string {
	const unique = "(new)"
	all := labels.Merge(c.PodLabels(), labels.Set{workload.HashLabel: unique})
	if c.Group != nil {
		all[c.Group.GroupKey] = unique
	}
	if c.IsPlain() {
		return labels.Merge(all, labels.Set{c.Kind.Update.RevisionLabel: unique})
	}
	maps.Copy(all, c.Selector(c.Desired.Name()))
	generation := cmp.Or(record.At[workload.Prediction](c.Annotation(record.Revision)).Generation, c.LastGeneration(c.digest)+1)
	pods, service := c.podsOfGeneration(generation), c.Desired.Name()
	if c.OnKServe() {
		service = c.NameOf(c.Component())
	}
	if all["app"] = pods.AppLabel(); c.IsRaw() {
		return all
	}
	return labels.Merge(all, labels.Set{
		workload.ServiceLabel: service, workload.ConfigurationLabel: service, workload.GenerationLabel: strconv.FormatInt(generation, 10),
		workload.RevisionLabel: pods.Revision(), workload.RevisionLabel + "UID": unique,
	})
}

// podsOfGeneration returns the identity of the pods that Knative or KServe makes. It is zero for a name that the cluster refuses.
func (c *Component) podsOfGeneration(generation int64) (pods placement.Pods) {
	service, name := c.Desired.Name(), c.Meta.Field("name").Text()
	if c.OnKServe() {
		pods, _ = placement.InferenceService(service).Component(c.Component()).Mode(c.Mode).PredictorName(name).Labels(c.Labels()).Generation(generation).Build()
	} else {
		pods, _ = placement.KnativeService(service).RevisionName(name).Labels(c.Labels()).Generation(generation).Build()
	}
	return pods
}

// NextRevision returns the name of the revision that a write of the desired template will make, or "".
func (c *Component) NextRevision() string {
	return c.podsOfGeneration(c.LastGeneration("") + 1).Revision()
}
