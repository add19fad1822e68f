package driver

import (
	"context"
	"slices"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/flow"
	"github.com/berth/berth/rollout/internal/platform"
)

// A run begins with its namespace alone. It reads the rest of the cluster only once its input has passed, and pods are to move.

// defersRoom reports whether the run has yet to read the room, and would if it needed that.
func (r *run) defersRoom() bool {
	return r.sources.room == nil && !r.driver.options.SkipRoom && r.role != amender
}

// screen makes the dry runs, and follows the room, if either is due. It reports whether the look must then be made again.
func (r *run) screen(ctx context.Context, v *view, seen observation) (isOutdated bool, err error) {
	mayAsk := r.answers == nil && !v.backward
	if !mayAsk && !r.defersRoom() {
		return false, nil
	}
	if v.Decision, err = flow.Decide(seen.call, seen.lists); err != nil {
		return false, err
	}
	if mayAsk && needsAnswers(v) {
		dryRuns := platform.DryRuns(v.Services)
		if r.defersRoom() && needsRuntime(r.desired) {
			dryRuns = slices.DeleteFunc(dryRuns, func(d rollout.DryRun) bool { return d.Field != "" })
		}
		if r.answers, err = ask(ctx, r.driver.client, dryRuns); err != nil {
			return false, err
		}
		seen.call.Answers = r.answers.objects
		_, err = r.screen(ctx, v, seen)
		return true, err
	}
	movesPods := slices.ContainsFunc(v.Orders, func(o order) bool { return o.Action != rollout.ActionDone })
	if !movesPods || !r.defersRoom() {
		return false, nil
	}
	if needsRuntime(r.desired) {
		r.answers = nil
	}
	return true, r.followRoom(ctx)
}

func (r *run) followRoom(ctx context.Context) error {
	call := r.call()
	for i := range call.Members {
		call.Members[i].SkipRoom = false
	}
	return r.sources.followRoom(ctx, call, r.desired[0].Namespace())
}

// needsRuntime reports whether what KServe makes of a manifest can be tried only once the ServingRuntimes, which come with the room, have been read.
func needsRuntime(desired []*workload.Workload) bool {
	return slices.ContainsFunc(desired, func(w *workload.Workload) bool {
		return slices.ContainsFunc(w.Templates, workload.Template.NeedsRuntime)
	})
}

// isAboutSkippedRoom reports whether a finding would go once the room is read.
func (r *run) isAboutSkippedRoom(f berth.Finding) bool {
	namesOption := func(w *workload.Workload) bool { return f.Field == platform.SkipRoomField(w) }
	return f.Code == rollout.CodeNotRead && slices.ContainsFunc(r.desired, namesOption)
}
