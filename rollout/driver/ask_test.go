package driver_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
)

func TestARefusedDryRunEndsTheRolloutBeforeAnyWrite(t *testing.T) {
	onEach(t, trial.Platforms, func(t *testing.T, platform trial.Platform) {
		w := running(t, platform, 2, 3)
		w.answer(func(r *http.Request) int { return map[bool]int{true: http.StatusBadRequest}[isDryRun(r)] })
		r := w.to(trial.Model(platform, "m", 2, 2))
		_, err := w.driver().Preview(w.ctx, r)
		assert.ErrorAs(t, err, new(*berth.InvalidError))
		assert.ErrorAs(t, w.run(r), new(*berth.InvalidError))
		assert.Zero(t, w.writes())
	})
}

func TestARunAsksOnceAndReportsTheWarnings(t *testing.T) {
	w := running(t, trial.Knative, 2, 3)
	warn := func(answer http.ResponseWriter, r *http.Request) bool {
		if isDryRun(r) {
			answer.Header().Add("Warning", `299 - "it is deprecated"`)
		}
		return false
	}
	w.intercept.Store(&warn)
	require.NoError(t, w.run(w.to(trial.Model(trial.Knative, "m", 2, 2))))
	assert.Equal(t, 1, w.count("DRY"))
	assert.Equal(t, []berth.Code{rollout.CodeServerWarning}, Codes(w.findings()))
}
