package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/berth/berth/internal/record"
)

// released runs the rollout program of the released commit, which may delete revisions.
func (s *sandbox) released(m shaped, args ...string) {
	s.Helper()
	cmd := s.programAs(admin, append(args, s.file(m.Unstructured))...)
	cmd.Path = filepath.Join(os.Getenv("BERTH_E2E_BIN"), "released", "rollout")
	output, err := cmd.CombinedOutput()
	require.NoError(s, err, "%s", output)
}

func TestWhatTheReleaseLeftIsTakenOn(t *testing.T) {
	t.Parallel()
	for sh, courses := range map[shape][]string{
		asKnative: {"paused", "paused and aborted anew", "aborted", "finished"}, asKServe: {"paused", "aborted", "finished"}, asRaw: {"finished"},
		asDeployment: {"finished"}, asStatefulSet: {"paused", "paused and aborted anew", "aborted"}, asLeaderWorkers: {"paused"},
	} {
		for _, course := range courses {
			t.Run(fmt.Sprint(sh, " ", course), func(t *testing.T) {
				s, first := running(t, sh, 2, sh.podsOf(3))
				second, serving := s.shaped(sh, 2, 2), 2
				if course == "finished" {
					s.released(second)
				} else {
					s.released(second, "-pause-at", "50")
				}
				pods := uidsOf(s.pods(nil))
				switch course {
				case "aborted":
					s.released(second, "-abort")
					require.ErrorContains(t, s.rollOut(second), "aborted: by request")
					serving = 1
				case "paused and aborted anew":
					require.NoError(t, s.roll(second.Unstructured, policy.Abort()))
					serving = 1
				default:
					require.NoError(t, s.rollOut(second))
				}
				s.awaitOnly(first, serving, 2)
				// On KServe the release ended with the first step's minimum in the spec, which takes a revision to mend.
				if course == "finished" && sh != asKServe {
					assert.Equal(t, pods, uidsOf(s.pods(nil)), "the same manifest restarts no pod")
				}

				third, twin := s.shaped(sh, 3, 2), s.neighbour()
				require.NoError(t, s.rollOut(third))
				s.awaitOnly(third, 3, 2)
				output, err := twin.kubectl("apply", "--dry-run=server", "-o", "jsonpath={.spec}", "-f", twin.file(twin.shaped(sh, 3, 2).Unstructured))
				require.NoError(t, err, output)
				_, spec, _ := strings.Cut(output, "{") // Warnings come first.
				var want any
				require.NoError(t, utiljson.Unmarshal([]byte("{"+spec), &want))
				// As text, since a webhook may respell a quantity.
				assert.Equal(t, fmt.Sprint(withoutStamps(want)), fmt.Sprint(withoutStamps(s.live(third, "spec"))), "nothing of the release is left in the spec")
				assert.NotContains(t, stored(s, third.Unstructured).GetAnnotations(), record.Previous)
			})
		}
	}
}
