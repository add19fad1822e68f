package platform

import (
	"slices"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/listed"
)

// Occasion is why a rollout lets go of a service that it cannot take to either end.
type Occasion int

const (
	// Undone means that another writer's template is in force, and gets the service as if no rollout had begun.
	Undone Occasion = iota + 1
	// Stranded means that the way back is blocked. What keeps traffic or pods from the failed version stays.
	Stranded
)

// LetGo returns the writes that release what a rollout holds, and the name of the first object that they are for. They change no template.
// The service must have been looked at as for an abort.
func (s *Service) LetGo(why Occasion) (name string, _ []berth.Write) {
	for _, c := range s.Components {
		if name, writes := c.platform.letGo(why); len(writes) > 0 {
			return name, writes
		}
	}
	protects := func(c *Component) bool { return c.Steered || c.shields }
	if listed.IsGone(s.Live) || s.BehindRouter || why == Stranded && slices.ContainsFunc(s.Components, protects) {
		return "", nil
	}
	writes := s.Unsteer()
	if s.Lease != nil && s.KeepsRecord() {
		writes = append(writes, Delete(s.Lease)...)
	}
	return s.Desired.Name(), writes
}

func (p *revisions) letGo(why Occasion) (name string, _ []berth.Write) {
	for _, r := range p.list {
		// Its autoscaler would give it a pod again.
		staysStopped := r.Stopped && r.KeepsLastPod && r.Percent == 0
		if r.recorded && r.Autoscaler != nil && !listed.IsGone(r.Doc) && !r.Parked && !staysStopped {
			return r.Name, p.release(r)
		}
	}
	// The other writer's revision may have got the name of the one that was to be parked.
	for _, placeholder := range p.placeholders() {
		revision := placeholder.Labels().Key(record.Parked).Text()
		if why == Undone && (revision == p.route.LatestCreated || p.named(revision) == nil) {
			return placeholder.Name(), Delete(placeholder)
		}
	}
	return "", nil
}

func (p *routed) letGo(why Occasion) (name string, _ []berth.Write) {
	for _, r := range p.list {
		if r.Raw && r.recorded && !r.Leaving {
			return r.Name, p.deploymentWrites(r, rollout.Step{Action: rollout.ActionRelease})
		}
	}
	return p.revisions.letGo(why)
}

// The earlier template gets its count back, even if its pods cannot all run.
func (p *deployment) letGo(why Occasion) (name string, _ []berth.Write) {
	if why != Stranded || !p.State.WentBack || p.deployer.hasFinalBounds() {
		return "", nil
	}
	return p.nameIn(p.Desired.Name()), p.edit(p.deployer.release)
}
