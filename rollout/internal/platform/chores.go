package platform

import (
	"slices"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/rollout/internal/engine"
)

// This file has what the engine is told of a whole service, and the writes for the chores that it chooses.

// Obstacle returns what keeps the service's components from their steps, if anything does.
func (s *Service) Obstacle() (_ engine.Obstacle, found bool) {
	first, found := s.firstObstacle()
	return first.Obstacle, found
}

func (s *Service) firstObstacle() (first obstacle, found bool) {
	first, found = s.oldFinalizers()
	for i := 0; i < len(s.Components) && !found; i++ {
		first, found = s.Components[i].platform.obstacle()
	}
	return first, found
}

// ingressDelay is the time that KServe's ingress gets to leave a component that is no longer in the spec.
const ingressDelay = 5 * time.Second

// Surplus returns the first component of which something is left that the service is not to end with.
func (s *Service) Surplus() engine.Surplus {
	if len(s.Unwanted) > 0 {
		return engine.Surplus{Name: s.NameOf(s.Unwanted[0]), Component: s.Unwanted[0], InSpec: true}
	}
	dropped, found := s.dropped()
	if !found {
		return engine.Surplus{}
	}
	age, known := s.SinceWrite()
	return engine.Surplus{Name: s.NameOf(dropped.role), Component: dropped.role, Running: len(dropped.runners) > 0, MayBeRouted: known && age < ingressDelay}
}

// Ending returns what is left to do once the components are done.
func (s *Service) Ending() engine.Ending {
	aborts := s.Policy.Aborts()
	if s.Live == nil || aborts && s.Components[0].isLeftByAbort {
		return engine.Ending{}
	}
	return engine.Ending{
		Name:      s.Desired.Name(),
		Aborts:    aborts,
		Steered:   slices.ContainsFunc(s.Components, func(c *Component) bool { return c.Steered }),
		Surplus:   s.Surplus(),
		Unsettled: len(s.finish()) > 0,
		Unready:   s.awaitsKServe(),
		Cause:     s.kserveCause(),
	}
}

// WritesFor carries out a chore.
func (s *Service) WritesFor(chore engine.Chore) []berth.Write {
	switch chore.Task {
	case "":
		return nil
	case engine.TaskDropComponents:
		return s.dropUnwanted()
	case engine.TaskDeleteDropped:
		dropped, _ := s.dropped()
		return Delete(dropped.runners...)
	case engine.TaskSettle:
		return s.finish()
	}
	first, _ := s.firstObstacle()
	return first.writes
}
