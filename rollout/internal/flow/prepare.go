package flow

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/engine"
	"github.com/berth/berth/rollout/internal/platform"
	"github.com/berth/berth/rollout/internal/room"
)

// Observed is one service's call, with what has been listed for it.
type Observed struct {
	Call  platform.Call
	Lists []runtime.Object
}

// Prepared is what one service needs so that another tool's update of it finishes.
type Prepared struct {
	Findings berth.Findings
	Err      error

	// writes has what each component needs, by its role.
	writes map[string]engine.OneWrite
	// atMost is the room that it may take on its way, and atEnd what it keeps.
	atMost, atEnd []room.Claim
}

func (p *Prepared) hasOutage() bool {
	for _, write := range p.writes {
		if write.Outage {
			return true
		}
	}
	return false
}

// Prepare writes a strategy into each desired service, unless one of them is refused. The other tool applies them all at once,
// so each gets the room that the earlier ones leave, and that the later ones do not grow into.
func Prepare(services []Observed) []Prepared {
	alone := make([]Prepared, len(services))
	for i, service := range services {
		alone[i] = prepare(service, nil)
	}
	all := slices.Clone(alone)
	for i, service := range services {
		if len(services) > 1 && len(alone[i].writes) > 0 {
			all[i] = prepareBeside(service, all[:i], alone[i+1:])
		}
	}
	if slices.ContainsFunc(all, func(p Prepared) bool { return p.Err != nil }) {
		return all
	}
	for i, service := range services {
		all[i].Err = all[i].writeInto(service.Call.Members[0])
	}
	return all
}

// prepareBeside lets a service wait for the earlier ones to finish only where the other way is a refusal or an outage.
func prepareBeside(service Observed, earlier, later []Prepared) Prepared {
	var meanwhile, afterwards []room.Claim
	for _, other := range earlier {
		meanwhile, afterwards = append(meanwhile, other.atMost...), append(afterwards, other.atEnd...)
	}
	for _, other := range later {
		meanwhile, afterwards = append(meanwhile, other.atEnd...), append(afterwards, other.atEnd...)
	}
	atOnce := prepare(service, meanwhile)
	if atOnce.Err == nil && !atOnce.hasOutage() {
		return atOnce
	}
	inTurn := prepare(service, afterwards)
	if inTurn.Err == nil && !inTurn.hasOutage() {
		inTurn.Findings = append(inTurn.Findings, berth.Finding{
			Code: rollout.CodeRoomUncertain, Field: "spec", Cure: "free more room, if their pods differ in size or in the nodes that they can use",
			Message: "it needs the same spare room as an earlier workload, so one of them waits for the other",
		})
	}
	return inTurn
}

func prepare(service Observed, rivals []room.Claim) (p Prepared) {
	call := service.Call
	call.OneWrite, call.Rivals = true, rivals
	if _, pauses := call.Policy.PauseAt(); pauses || call.Policy.Aborts() {
		return Prepared{Err: check.Error(field.Forbidden(field.NewPath("policy"), "an update that another tool makes can neither pause nor abort"))}
	}
	services, err := lookAndShare(call, service.Lists)
	if errors.As(err, new(platform.SteeredError)) {
		return Prepared{Findings: notPrepared(err)}
	} else if err != nil {
		return Prepared{Err: err}
	}
	p.writes = map[string]engine.OneWrite{}
	components := services[0].Components
	for i, c := range components {
		p.atEnd = append(p.atEnd, c.Room.ClaimAtEnd())
		if c.Written {
			p.atMost = append(p.atMost, c.Room.ClaimAtEnd())
			continue
		}
		write, err := c.InOneWrite()
		if err != nil {
			nameUnit(c, err)
			return Prepared{Err: inComponent(c, err)}
		}
		p.writes[c.Role] = write
		_, most := c.Room.Claims()
		p.atMost = append(p.atMost, most)
		noteOneWrite(c, write)
		// The other components start at the same time.
		for _, later := range components[i+1:] {
			if write.KeepsOldPods {
				later.Room.Reserve(c.Room, c.Goal.MinReplicas)
			}
		}
	}
	p.Findings, p.Err = platform.Report(services)
	p.Findings = slices.DeleteFunc(p.Findings, isAboutOwnWrites)
	return p
}

func inComponent(c *platform.Component, err error) error {
	if c.Component() == "" {
		return err
	}
	return fmt.Errorf("%s: %w", c.Component(), err)
}

func isAboutOwnWrites(f berth.Finding) bool {
	return f.Code == rollout.CodeNotRecorded || f.Code == rollout.CodeServerSideApply
}

func notPrepared(steered error) (findings berth.Findings) {
	for _, problem := range check.Problems(steered) {
		findings = append(findings, berth.Finding{
			Code: rollout.CodeNotPrepared, Field: problem.Field, Cure: "make sure yourself that its update has room",
			Message: "no rollout could follow this field, so the workload is left as it is and its room is not checked",
		})
	}
	return findings
}

func noteOneWrite(c *platform.Component, write engine.OneWrite) {
	if write.Outage {
		c.Strategy().Note(rollout.CodeOutage, "there is no room for a new pod, so all old ones stop first", "free room for one more pod to avoid the outage")
	}
	for _, d := range doubtsOf(c) {
		c.Spec.Note(rollout.CodeRoomUncertain, d.String()+", and nothing changes the strategy if a new pod stays Pending", d.Cure)
	}
}

func doubtsOf(c *platform.Component) (doubts []rollout.Doubt) {
	limits, _ := engine.Survey(c.Goal, c.State) // The caller has had them checked.
	for _, limit := range limits {
		doubts = append(doubts, limit.Doubts...)
	}
	return doubts
}

func (p *Prepared) writeInto(member platform.Member) error {
	w, err := workload.Open(member.Desired, workload.Updated, "prepared", berth.Options{Cluster: member.Cluster})
	if err != nil {
		return err
	}
	for _, t := range w.Templates {
		if strategy := p.writes[t.Role].Strategy; strategy != nil {
			platform.SetStrategy(t, strategy)
		}
	}
	_, err = w.Commit()
	return err
}
