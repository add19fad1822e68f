//go:build go1.25

package troubles

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

var (
	onKnative  = []trial.Platform{trial.Knative, trial.KServe}
	surging    = []trial.Platform{trial.Knative, trial.KServe, trial.Raw, trial.Deployment}
	partitions = []trial.Platform{trial.StatefulSet, trial.Parallel, trial.Groups}
)

func TestEveryKindRollsOut(t *testing.T) {
	onEach(t, trial.Kinds, 1, func(w *world) {
		require.NoError(w, w.run(w.request(w.model(2, 3))))
		w.assertServes(2, 3)
		w.assertNothingHeld()
	})
}

func TestTrafficLeavesARevisionWhosePodsAllCrash(t *testing.T) {
	for _, percent := range []int{67, 100} {
		for _, keepFailed := range []bool{false, true} {
			kinds := onKnative
			if percent == 100 && keepFailed {
				kinds = kinds[:1] // KServe has let the old pods go by then, and only going back starts them.
			}
			t.Run(fmt.Sprint(percent, "%, kept ", keepFailed), func(t *testing.T) {
				onEach(t, kinds, 1, func(w *world) {
					var lostFor atomic.Int32
					w.eachTick(func() {
						if _, lost := trial.Serving(w, "ml"); lost > 0 {
							lostFor.Add(1)
						}
					})
					w.once(from(percent), func() { w.crashVersion(2) })
					r := w.request(w.model(2, 3))
					r.Hold, r.KeepFailed = 20*time.Second, keepFailed
					err := w.run(r)
					assert.ErrorContains(w, err, "CrashLoopBackOff")
					assert.Equal(w, !keepFailed, errors.As(err, new(*driver.AbortedError)))
					w.settle()
					w.assertServes(1, 3)
					assert.LessOrEqual(w, int(lostFor.Load()), 8, "ticks with lost traffic")
				})
			})
		}
	}
}

func TestTheFixForCrashingPodsIsRolledOut(t *testing.T) {
	for _, spare := range []int{0, 1, 3} {
		t.Run(fmt.Sprint("all crash, spare ", spare), func(t *testing.T) {
			onEach(t, trial.Kinds, spare, func(w *world) {
				w.crashVersion(1)
				w.settle()
				require.NoError(w, w.run(w.request(w.model(2, 3))))
				w.assertServes(2, 3)
				w.assertNothingHeld()
			})
		})
	}
	t.Run("one crashes, and none is spare", func(t *testing.T) {
		onEach(t, append(surging, trial.StatefulSet, trial.Parallel), 0, func(w *world) {
			w.crashPod(w.pods()[0].Name)
			w.settle()
			fewest := 2
			if w.kind == trial.Parallel {
				fewest = 1 // As in a plain update.
			}
			w.keepReady(fewest)
			require.NoError(w, w.run(w.request(w.model(2, 3))))
			w.assertServes(2, 3)
		})
	})
}

func TestAnotherWriterIsNamedAndALaterRunGetsThere(t *testing.T) {
	for manager, undo := range map[string]func(*world){
		"kubectl": func(w *world) { assert.NoError(w, w.ApplyAs("kubectl", w.model(1, 3))) },
		"gitops":  func(w *world) { w.patchAsGitOps(w.model(1, 3)) },
	} {
		t.Run(manager, func(t *testing.T) {
			onEach(t, trial.Kinds, 1, func(w *world) {
				ticks := 0
				w.eachTick(func() {
					ticks++
					if ticks%3 == 0 {
						undo(w)
					}
					assert.True(w, slices.ContainsFunc(w.pods(), trial.IsReady), "no pod is ready")
				})
				var undone *driver.UndoneError
				require.ErrorAs(w, w.run(w.request(w.model(2, 3))), &undone)
				assert.Equal(w, [2]string{"m", manager}, [2]string{undone.Service, undone.Manager})
				w.settle()
				w.assertNothingHeld()

				w.eachTick(nil)
				r := w.request(w.model(2, 3))
				require.NoError(w, w.run(r))
				w.assertServes(2, 3)
			})
		})
	}
}

func TestAPodOnALostNodeHoldsNothingUp(t *testing.T) {
	for _, midway := range []bool{false, true} {
		t.Run(fmt.Sprint("midway ", midway), func(t *testing.T) {
			onEach(t, surging, 2, func(w *world) {
				lose := func() { require.NoError(w, w.LoseNode(w.pods()[0].Spec.NodeName)) }
				if midway {
					w.once(func(event driver.Event) bool { return event.NewPods > 0 }, lose)
				} else {
					lose()
					w.settle()
				}
				require.NoError(w, w.run(w.request(w.model(2, 3))))
				w.assertServes(2, 3)
				w.assertNothingHeld()
				w.events = nil
				require.NoError(w, w.run(w.request(w.model(2, 3))))
				assert.Len(w, w.events, 1, "the unchanged manifest is done at once")
			})
		})
	}
}

func TestASetThatNeedsAStuckPodsNameSaysSo(t *testing.T) {
	onEach(t, partitions, 1, func(w *world) {
		stuck := w.pods()[0]
		require.NoError(w, w.LoseNode(stuck.Spec.NodeName))
		w.settle()
		var blocked *driver.BlockedError
		require.ErrorAs(w, w.run(w.request(w.model(2, 3))), &blocked)
		assert.ErrorContains(w, blocked, "pod "+stuck.Name+" on node "+stuck.Spec.NodeName)
		assert.Equal(w, rollout.CauseStuckTerminating, blocked.Event.Step.Cause.Kind)
		assert.EqualValues(w, 1, w.live().GetGeneration(), "nothing is written")
	})
}

func TestAWaitNamesItsPodAndItsNode(t *testing.T) {
	onEach(t, trial.Kinds, 1, func(w *world) {
		require.NoError(w, w.run(w.request(w.model(2, 3))))
		assert.True(w, slices.ContainsFunc(w.events, func(event driver.Event) bool {
			return event.Step.Action == rollout.ActionWait && regexp.MustCompile(`\(pod m-\S+ on node n\d`).MatchString(event.String())
		}))
	})
}

func TestAServiceThatIsDeletedMidwayStaysDeleted(t *testing.T) {
	onEach(t, trial.Kinds, 1, func(w *world) {
		w.once(func(event driver.Event) bool { return event.NewPods > 0 }, func() { w.deleteService("m") })
		require.ErrorIs(w, w.run(w.request(w.model(2, 3))), driver.ErrDeleted)
		w.settle()
		assert.Nil(w, w.live())
		assert.Empty(w, w.pods())
	})
}

func TestAStrangersWildAmountFailsNoCall(t *testing.T) {
	onEach(t, []trial.Platform{trial.Deployment}, 1, func(w *world) {
		for _, namespace := range []string{"ml", "other"} {
			w.apply(Object("{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: %s}, spec: {containers: [{image: i, resources: {requests: {memory: '1e102'}}}]}}", namespace))
		}
		require.NoError(w, w.run(w.request(w.model(2, 3))))
		w.assertServes(2, 3)
	})
}
