package gang

import (
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
)

// ErrNotStuck is the answer of [Retry] for a job that is whole, on its way there, over, or suspended by someone else.
var ErrNotStuck = errors.New("no pod of the job is stuck, so moving it would only restart it")

// Move is one step in taking a stuck job to other domains.
type Move struct {
	_ [0]func()
	// Groups says where the job is to go, as far as that is known.
	Groups []PlacedGroup `json:"jobs"`
	// Writes are to be sent in order. There are none while its pods exit.
	Writes []berth.Write `json:"writes"`
	// Done says that these are the last.
	Done bool `json:"done"`
}

// Retry is [Next] for a host that decides by itself when a job has been stuck for too long. The job is moved in
// place: it is suspended, its pin is changed, and it is resumed. Send the writes, read again, and call Retry again until it is done.
//
// The job is as read from the cluster, and is not changed. pods must include its own, and options are as in a [Submission].
// If it cannot move, the error is the turn's obstacle, and nothing is to be written.
func Retry(job runtime.Object, pods []corev1.Pod, snapshot Snapshot, colocation Colocation, options berth.Options) (Move, berth.Findings, error) {
	f, err := follow(Submission{Object: job, Colocation: colocation, Options: options}, pods, snapshot, time.Time{})
	if err != nil {
		return Move{}, nil, err
	}
	if !f.Stored() && f.remakeLease() == nil {
		f.Field("metadata", "uid").Require("pass the object as it was read from the cluster")
		return Move{}, nil, f.Err()
	}
	isUnderWay := f.isHeld(f.state) || !f.Stored()
	turn, err := f.next()
	switch {
	case err != nil:
		return Move{}, nil, err
	case turn.Obstacle != nil:
		return Move{}, nil, turn.Obstacle
	case !isUnderWay && turn.State != StateMoving:
		return Move{}, nil, ErrNotStuck
	}
	return Move{Groups: turn.Groups, Writes: turn.Writes, Done: turn.Resumes}, turn.Findings, nil
}
