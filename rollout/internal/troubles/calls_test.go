//go:build go1.25

package troubles

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
	"github.com/berth/berth/rollout/rollouttest"
)

// failFirst fails so many of the calls that match, and returns how many there have been.
func (w *world) failFirst(times int32, matches func(rollouttest.Call) bool, err error) *atomic.Int32 {
	calls := new(atomic.Int32)
	w.FailCalls(func(call rollouttest.Call) error {
		if matches(call) && calls.Add(1) <= times {
			return err
		}
		return nil
	})
	return calls
}

func isCall(verb, resource string) func(rollouttest.Call) bool {
	return func(call rollouttest.Call) bool {
		return call.Verb == verb && call.Resource.Resource == resource && !call.DryRun
	}
}

func TestAFailureThatPassesIsTriedAgain(t *testing.T) {
	expired := apierrors.NewUnauthorized("expired")
	quotaConflict := apierrors.NewConflict(schema.GroupResource{Resource: "resourcequotas"}, "q", errors.New("modified"))
	for name, tc := range map[string]struct {
		matches func(rollouttest.Call) bool
		err     error
	}{
		"a 401 on a write":            {isCall("patch", "services"), expired},
		"a 401 on a first list":       {isCall("list", "revisions"), expired},
		"a 409 on a service's create": {isCall("create", "services"), quotaConflict},
		"a 409 on a Lease's create":   {isCall("create", "leases"), quotaConflict},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, trial.Knative, 0, []int{3}, func(w *world) {
				calls := w.failFirst(1, tc.matches, tc.err)
				for version := 1; version <= 2; version++ {
					require.NoError(w, w.run(w.request(w.model(version, 2))))
				}
				assert.Greater(w, calls.Load(), int32(1))
			})
		})
	}
}

func TestACredentialThatStaysRefusedAbortsNothing(t *testing.T) {
	onEach(t, []trial.Platform{trial.Knative}, 1, func(w *world) {
		w.once(from(1), func() {
			w.FailCalls(func(call rollouttest.Call) error {
				if call.Verb == "patch" && call.Resource.Resource != "leases" {
					return apierrors.NewUnauthorized("revoked")
				}
				return nil
			})
		})
		err := w.run(w.request(w.model(2, 3)))
		assert.True(w, apierrors.IsUnauthorized(err), "%v", err)
		assert.NotContains(w, fmt.Sprint(trial.Objects(w, "ml", workload.Lease)), "aborted")
	})
}

func TestAWriteIsNotSentAgainWithoutALook(t *testing.T) {
	for _, hostsClient := range []bool{false, true} {
		play(t, trial.Deployment, 0, []int{2}, func(w *world) {
			w.deploy(w.model(1, 1))
			var lock sync.Mutex
			var refusedAt time.Time
			var after []string
			w.FailCalls(func(call rollouttest.Call) error {
				lock.Lock()
				defer lock.Unlock()
				switch {
				case call.Verb == "watch": // The server ends those when it likes.
				case !refusedAt.IsZero():
					after = append(after, call.Verb)
					assert.GreaterOrEqual(w, time.Since(refusedAt), map[bool]time.Duration{false: 8 * time.Second}[hostsClient], "Retry-After is heeded")
				case isCall("patch", "deployments")(call):
					refusedAt = time.Now()
					return apierrors.NewTooManyRequests("busy", 8)
				}
				return nil
			})
			d := w.driver()
			if hostsClient {
				d = driver.ForClient(Must(dynamic.NewForConfig(w.config())), driver.Options{})
				w.Cleanup(d.Close)
			}
			require.NoError(w, d.Run(w.Context(), w.request(w.model(2, 1))))
			lock.Lock()
			defer lock.Unlock()
			assert.Equal(w, "list", after[0])
		})
	}
}

func TestAServerThatStopsAnsweringDuringAWaitIsReported(t *testing.T) {
	onEach(t, []trial.Platform{trial.Knative}, 1, func(w *world) {
		// Without Leases, a waiting rollout makes no call but its watches.
		var down atomic.Bool
		failure := func(call rollouttest.Call) error {
			if down.Load() {
				return apierrors.NewServiceUnavailable("restarting")
			} else if call.Resource.Resource == "leases" {
				return apierrors.NewForbidden(call.Resource.GroupResource(), "", errors.New("no right"))
			}
			return nil
		}
		w.FailCalls(failure)
		var downAt time.Time
		w.onEvent = func(event driver.Event) {
			switch {
			case event.Step.Reason == rollout.ReasonHolding && downAt.IsZero():
				downAt = time.Now()
				down.Store(true)
				w.FailCalls(failure)
			case event.Step.Reason == rollout.ReasonCallFailing && down.Swap(false):
				assert.Less(w, time.Since(downAt), 10*time.Second)
			}
		}
		r := w.request(w.model(2, 3))
		r.Hold = time.Minute
		require.NoError(w, w.run(r))
		assert.False(w, down.Load())
	})
}
