package submit

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
)

// Event is where a job stands.
type Event struct {
	_ [0]func()
	// UID is the job's, once that has been read from the cluster.
	UID   types.UID  `json:"uid,omitempty"`
	State gang.State `json:"state"`
	// Message is for a person. Its wording may change between releases.
	Message string `json:"message"`
	// Groups, Obstacle and Ahead are as in a [gang.Turn].
	Groups   []gang.PlacedGroup `json:"groups,omitempty"`
	Obstacle error              `json:"-"`
	Ahead    []gang.Workload    `json:"ahead,omitempty"`
	// Findings are those that no earlier event of the call had.
	Findings berth.Findings `json:"findings,omitempty"`
	// Next is how soon the next step is due. It is zero once the job has ended.
	Next time.Duration `json:"next"`
}

// String returns, for example, "starting: it goes to rack=b".
func (e Event) String() string { return string(e.State) + ": " + e.Message }

// gist leaves out the counts of nodes, which on a large cluster change without end.
func (e Event) gist() string {
	var noFit *gang.NoFitError
	waitsForRoom := errors.As(e.Obstacle, &noFit) && e.State == gang.StateWaiting
	if !waitsForRoom {
		return e.String()
	}
	if lacksOnlyQuota := noFit.Need == 0; lacksOnlyQuota {
		return e.String()
	}
	return fmt.Sprint(e.State, noFit.Never, noFit.Quota, noFit.Holders)
}

// LogValue gives log/slog a group of plain values.
func (e Event) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("state", string(e.State)), slog.String("message", e.Message)}
	if len(e.Findings) > 0 {
		attrs = append(attrs, slog.Any("findings", e.Findings))
	}
	return slog.GroupValue(attrs...)
}

// nextAfter returns the time until the next look. The room is not watched for a job that waits, since on a large cluster it changes without end.
func nextAfter(turn gang.Turn) time.Duration {
	switch {
	case turn.State == gang.StateSucceeded || turn.State == gang.StateFailed:
		return 0
	case len(turn.Ahead) > 0:
		return 100 * time.Millisecond
	case turn.State == gang.StateRunning || turn.State == gang.StateSuspended:
		return 10 * time.Second
	}
	return 500 * time.Millisecond
}
