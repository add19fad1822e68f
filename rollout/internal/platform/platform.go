// Package platform says what to read for a rollout, what that means, and what to write for a step. It chooses no step.
//
// There are four platforms: Knative's revisions, a Deployment, a partition, and a host's router in front of two services.
package platform

import (
	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
)

// A platform is one way in which the pods of one template give way to those of another. It has one component,
// and its methods are called in the order in which they stand here, each for all components before the next.
type platform interface {
	// compare answers "is our template written?" in the component's Written and Stamp.
	compare()
	// findTarget names the goal's revision, and sorts the pods by revision.
	findTarget()
	// afterAbort returns what the whole service is to be once it has gone back.
	afterAbort() *object.Doc
	// unborn returns the pods that a template which is written has yet to start.
	unborn() int
	// observe adds the revisions and the route to the component's State.
	observe() Standing
	// review refuses or reports what would fight the rollout, now that the room is known.
	review()

	// next asks the engine that suits the State.
	next() (rollout.Step, error)
	// inOneWrite is next for a template that another tool writes, and steers no further.
	inOneWrite() (engine.OneWrite, error)
	// hasWayBack reports whether an abort could still stop the update.
	hasWayBack() bool
	// startAlong returns how the component starts if another's write gives it its template, and whether it does.
	startAlong(own Order) (_ Order, starts bool)
	// writes carries out a step. With a creation, along has the other components that the same write starts.
	writes(order Order, along []Order) []berth.Write
	// letGo returns the next writes that release the component's pods without finishing, and what they are for.
	letGo(why Occasion) (name string, _ []berth.Write)
	// obstacle returns what keeps the component from its steps, if anything does.
	obstacle() (_ obstacle, found bool)
}

// A maker is the controller that makes pods of a template.
type maker interface {
	// check refuses what cannot be rolled out in stages.
	check()
	// boundsField returns where the desired spec has the fewest pods.
	boundsField() object.Node
	// bounds returns the fewest and the most pods, given those that the template itself tells its autoscaler.
	bounds(ownFewest, ownMost int) (fewest, most int)
	// passedOnTo returns the Knative Service or the Deployment that runs the component in the named service, or nil.
	passedOnTo(service string) *object.Doc
	// dryRun returns such an object for the desired template, if the cluster may refuse that where it takes the service. Or else nil.
	dryRun() *object.Doc
	// addLabels adds the controller's to those of a new pod.
	addLabels(labels map[string]string)
	// objects returns the resources that writing the template makes besides pods, one entry for each object.
	objects() []string
	// steer writes into a draft what holds a new template to its first step.
	steer(draft *object.Doc, step rollout.Step)
}

// Standing is how far a component's rollout has come.
type Standing struct {
	// Staged says that the rollout has left something on a revision.
	Staged bool
	// Capped says that the component has a ceiling only because another is rolling.
	Capped bool
	// Steered says that some traffic is not where the platform would send it by itself.
	Steered bool
	// Destination is the new revision, once it exists, unless the service is not to end on it.
	Destination string
	// EndService are the revisions that can go only with their service.
	EndService []string

	// OutageDeletes says that the old pods can stop only with their service.
	OutageDeletes bool
	// InTransit says that the traffic follows pods that a controller is still replacing, so that it has no stop.
	InTransit bool

	// shields says that what steers it keeps pods from the new template, and isLeftByAbort that an abort writes nothing to its service.
	shields, isLeftByAbort bool
	// isNew says that it has no counterpart behind the host's router, and never had.
	isNew bool
	// whole says that all that serves is of the live template, and broken that none of that serves.
	whole, broken bool
	// serving is the oldest revision with traffic, or "".
	serving string
	// parked says that the goal's revision has a placeholder.
	parked bool
}

// choosePlatform goes by the kind, the mode, and whether there is a router.
func (c *Component) choosePlatform() {
	var front front = knative{c}
	var deployer deployer
	switch {
	case c.Kind.Update != nil:
		deployer = plain{c}
	case c.Kind == workload.InferenceService:
		front, deployer = serverless{c}, raw{c}
	}
	c.maker = front
	if c.IsRaw() {
		c.maker = deployer
		c.surgesAtOnce = true
		c.isHeldAtBirth = c.BehindRouter || scalesToZero(c.Template)
	}

	c.InPlace = c.IsRaw() && !c.BehindRouter
	if !c.InPlace {
		c.revisions = &revisions{Component: c, front: front}
	}
	switch {
	case c.BehindRouter:
		c.platform = &routed{c.revisions, deployer}
	case !c.InPlace:
		c.platform = c.revisions
	case c.HasPartition():
		c.platform = &partition{deployment{Component: c, deployer: deployer}}
	default:
		c.platform = &deployment{Component: c, deployer: deployer}
	}
}
