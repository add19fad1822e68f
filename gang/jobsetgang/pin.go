package jobsetgang

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/hidden"
	"github.com/berth/berth/internal/record"
)

// Pinning is where a JobSet's Jobs go.
type Pinning struct {
	Jobs []PlacedJob `json:"jobs"`
	// Doubts are those of [gang.Fit.Doubts].
	Doubts []string `json:"-"`
	// Remaining is the snapshot with the JobSet on it, for placing the next one. Of
	// stages that never overlap, each node holds the one that takes most of it.
	Remaining gang.Snapshot `json:"-"`
}

// PlacedJob is one Job's domain. Where one template serves several Jobs, the
// scheduler may give them these domains in another order.
type PlacedJob struct {
	ReplicatedJob string      `json:"replicatedJob"`
	Replica       int         `json:"replica"`
	Domain        gang.Domain `json:"domain"`
}

// Pin finds domains that hold the JobSet, as [gang.Snapshot.Fit] does, and writes
// them and the colocation into it. If there are none, the error is a
// [*gang.NoFitError]. Stages that never overlap may be given the same room.
func Pin(jobSet runtime.Object, snapshot gang.Snapshot, colocation gang.Colocation, options Options) (Pinning, berth.Findings, error) {
	v, err := open(jobSet, options.ReplicatedJobs)
	if err != nil {
		return Pinning{}, nil, err
	}
	pinning, err := v.pin(snapshot, colocation, options.Split)
	if err != nil {
		return Pinning{}, nil, err
	}
	findings, err := v.finish()
	if err != nil {
		return Pinning{}, nil, err
	}
	return pinning, findings, nil
}

// Demand is what one replicated job needs, and the room that there is for it.
type Demand struct {
	ReplicatedJob string `json:"replicatedJob"`
	// Replicas is its Jobs, and Size the pods of each.
	Replicas int         `json:"replicas"`
	Size     int         `json:"size"`
	Rooms    []gang.Room `json:"rooms"`
}

// Demands has [gang.Snapshot.Rooms] for each replicated job that has pods, as if it were
// alone and not pinned. It shows a person what [Pin] had to choose from.
func Demands(jobSet runtime.Object, snapshot gang.Snapshot, colocation gang.Colocation, options Options) ([]Demand, error) {
	v, err := open(jobSet, options.ReplicatedJobs)
	if err != nil {
		return nil, err
	}
	var demands []Demand
	for _, job := range v.active() {
		job.Record(nil, gang.Reset(&job.draft))
		alone := []*replicatedJob{job}
		rooms, err := snapshot.Rooms(colocation, membersOf(alone)[0])
		v.record(alone, nil, err)
		demands = append(demands, Demand{job.Role, job.Groups, job.Size, rooms})
	}
	return check.Built(demands, v.Problems)
}

// stage is replicated jobs that may run at the same time, and where they fit.
type stage struct {
	jobs []*replicatedJob
	fit  gang.Fit
}

func (v *view) pin(snapshot gang.Snapshot, colocation gang.Colocation, split bool) (Pinning, error) {
	stages, err := v.fit(snapshot, colocation)
	// The parts fit afresh, which may give another replicated job other domains.
	for jobs := 0; split && err == nil && jobs < len(v.jobs); {
		jobs = len(v.jobs)
		mixed := map[*replicatedJob]bool{}
		for _, s := range stages {
			for member, job := range s.jobs {
				mixed[job] = s.fit.NeedsSplit(member)
			}
		}
		v.split(func(job *replicatedJob) bool { return mixed[job] })
		stages, err = v.fit(snapshot, colocation)
	}
	if err != nil {
		return Pinning{}, err
	}

	pinning := Pinning{Jobs: []PlacedJob{}}
	var fits []gang.Fit
	for _, s := range stages {
		for member, job := range s.jobs {
			findings, err := s.fit.Pin(&job.draft, member)
			job.Record(findings, err)
			for replica := range job.Groups {
				pinning.Jobs = append(pinning.Jobs, PlacedJob{job.Role, replica, s.fit.Domain(member, replica)})
			}
		}
		fits, pinning.Doubts = append(fits, s.fit), slices.Compact(append(pinning.Doubts, s.fit.Doubts()...))
	}
	if pinning.Remaining, err = snapshot.Charge(fits...); err != nil {
		return Pinning{}, err
	}
	for _, job := range v.jobs {
		if !job.chosen && job.total() > 0 {
			v.Note(gang.CodeNotModelled, job.Locate("name"), "its pods were not counted, and may take the room of the others", "pin all replicated jobs")
		}
	}
	v.colocate(colocation)
	return pinning, nil
}

func (v *view) fit(snapshot gang.Snapshot, colocation gang.Colocation) ([]stage, error) {
	var stages []stage
	for _, job := range v.active() {
		job.Record(nil, gang.Reset(&job.draft))
	}
	v.checkAnnotationIsCounted(colocation)
	if err := v.Err(); err != nil {
		return nil, err
	}
	order := v.order()
	for _, jobs := range order.stages(hidden.Of(colocation).Whole) {
		fit, err := snapshot.Fit(colocation, membersOf(jobs)...)
		if noFit := (*gang.NoFitError)(nil); errors.As(err, &noFit) {
			if noFit.Certain && order.anyInTurn(jobs) && !anyFitsNowhere(snapshot, colocation, jobs) {
				noFit.Certain, noFit.Doubts = false, []string{"stages that run one after another had to be counted as running at once"}
			}
			return nil, err
		}
		v.record(jobs, nil, err)
		stages = append(stages, stage{jobs, fit})
	}
	return stages, v.Err()
}

// checkAnnotationIsCounted refuses a fit that JobSet's own exclusive placement would undo.
func (v *view) checkAnnotationIsCounted(colocation gang.Colocation) {
	for _, job := range v.active() {
		annotation := v.exclusiveAnnotation(job)
		ours := job.Entry.Field("template", "metadata", "annotations").Key(record.Colocation).Exists()
		if annotation.Exists() && !ours && annotation.Text() != hidden.Of(colocation).SoleKey() {
			annotation.Reject("makes each Job exclusive, which the fit must count too; use a colocation that is exclusive on this key")
		}
	}
}

// anyFitsNowhere reports whether one of the jobs is certain not to fit even by itself.
func anyFitsNowhere(snapshot gang.Snapshot, colocation gang.Colocation, jobs []*replicatedJob) bool {
	var buffer gang.Buffer
	return slices.ContainsFunc(membersOf(jobs), func(member gang.Member) bool {
		var noFit *gang.NoFitError
		_, err := snapshot.FitInto(&buffer, colocation, member)
		return errors.As(err, &noFit) && noFit.Certain
	})
}
