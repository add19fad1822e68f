package platform

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/startup"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/listed"
	"github.com/berth/berth/rollout/internal/newpod"
	"github.com/berth/berth/rollout/internal/room"
)

// Component is one template of the desired service, and what the cluster has of it.
type Component struct {
	*Service
	workload.Template
	Standing
	Goal  engine.Goal
	State engine.State
	// Room keeps the limits in the State.
	Room *room.Room

	// InPlace says that a controller replaces the pods, and that the traffic follows them.
	InPlace bool
	// Stored is the template in the live service, or nil.
	Stored *workload.Template
	// Written says that it is the desired one. If not, Stamp is the mark to write it with.
	Written bool
	Stamp   string
	// Assumed says that Written rests on a guess at what the cluster has done to our write.
	Assumed bool

	platform platform
	maker    maker
	// isHeldAtBirth says that a new service is created at its first step, with a pod that shows that it runs.
	isHeldAtBirth bool
	// surgesAtOnce says that a new template gets its first pod without a step of its own. No revision is made that could be parked.
	surgesAtOnce bool
	// revisions is the part of the platform that knows Knative's. It is nil in place.
	revisions *revisions

	pod *newpod.Pod
	// workers is the template that follows this one, if its pods lead groups.
	workers        *Component
	sizedByRuntime bool
	// podsOf has its pods by revision, but for the outgoing ones that are being replaced in place.
	podsOf   map[string][]*corev1.Pod
	outgoing []*corev1.Pod

	digest   string
	likeness workload.Likeness
	// keepsHeldBounds says that it counts as written, although it has the bounds with which an earlier release started the revision.
	keepsHeldBounds bool
}

func (s *Service) newComponent(t workload.Template) *Component {
	t.Mode = s.mode
	c := &Component{Service: s, Template: t, podsOf: map[string][]*corev1.Pod{}}
	c.Goal.Policy = s.Policy
	c.State.Now, c.State.Headroom = s.Now, check.MaxReplicas
	c.digest = c.inManifest().Digest()
	if stored, ok := t.Within(s.Live); ok {
		c.Stored = &stored
	}
	// The nodes cannot be asked about just any pod.
	if written := c.Pod(); s.snapshot != nil {
		c.Doc().Fail(fit.CheckPod(podcost.Spec{PodSpec: &written.Spec, PodLevel: c.PodLevel()}, c.Paths())...)
	}
	c.choosePlatform()
	return c
}

// inManifest returns the template as the manifest has it. A component that someone else has added is as it is desired.
func (c *Component) inManifest() workload.Template {
	if at := slices.IndexFunc(c.Templates, func(t workload.Template) bool { return t.Role == c.Role }); at >= 0 {
		return c.Templates[at]
	}
	return c.Template
}

// parts returns the templates of one group: the component's own, and its workers' if they have one.
func (c *Component) parts() []*Component {
	if c.workers == nil {
		return []*Component{c}
	}
	return []*Component{c, c.workers}
}

// Next returns the step that the component would take by itself.
func (c *Component) Next() (rollout.Step, error) { return c.platform.next() }

// InOneWrite returns what a component whose template changes needs if another tool writes it, or why that update would hang.
func (c *Component) InOneWrite() (engine.OneWrite, error) { return c.platform.inOneWrite() }

// HasWayBack reports whether an abort could still stop the component's update.
func (c *Component) HasWayBack() bool { return c.platform.hasWayBack() }

// Begun reports whether anything has been written for the component.
func (c *Component) Begun() bool { return c.Written || c.State.WentBack || c.Staged }

// StepTime returns how long a step of the component may take without anything being wrong.
func (c *Component) StepTime() time.Duration {
	// The margin lets the platform's verdict, which has the cause, come first.
	const toSchedulePullAndExit, margin = 10 * time.Minute, time.Minute
	var start time.Duration
	for _, part := range c.parts() {
		start += startup.Allowed(&part.pod.PodSpec)
	}
	return max(toSchedulePullAndExit+start, c.progressDeadline()+margin)
}

func (c *Component) progressDeadline() time.Duration {
	deadline, _ := c.ProgressDeadline(c.cluster.ProgressDeadline)
	return deadline
}

// PodStart returns the median time that the running pods, or groups, took to get ready. It is 0 if none shows that.
func (c *Component) PodStart() time.Duration {
	var times []time.Duration
	for _, group := range c.groupsOf(slices.DeleteFunc(c.ownPods(), func(pod *corev1.Pod) bool { return !c.runs(pod) })) {
		var slowest time.Duration
		for _, pod := range group {
			slowest = max(slowest, listed.TimeToReady(pod))
		}
		if slowest > 0 {
			times = append(times, slowest)
		}
	}
	if len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	return times[(len(times)-1)/2]
}

// Stage returns the ready pods of the new revision and of the others, and the traffic on the new.
func (c *Component) Stage() (stage rollout.Stage) {
	for _, r := range c.State.Revisions {
		if r.Name == c.Goal.Revision {
			stage.New, stage.NewPercent = r.Ready, r.Percent
		} else {
			stage.Old += r.Ready
		}
	}
	for _, group := range c.groupsOf(c.outgoing) {
		switch turnedBack := c.Goal.Revision == ""; {
		case !c.isWhole(group):
		case turnedBack:
			stage.Old, stage.New = stage.Old-1, stage.New+1
		default:
			stage.Old, stage.New = stage.Old+1, stage.New-1
		}
	}
	if c.InPlace {
		stage.NewPercent = 100 * stage.New / max(stage.Old+stage.New, 1)
	}
	return stage
}
