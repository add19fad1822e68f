package driver_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/testkit/trial"
)

func TestAStatusThatChangesFasterThanALookStopsNoWrite(t *testing.T) {
	w := running(t, trial.Deployment, 2, 3)
	var listedPodsSince atomic.Bool
	w.answer(func(r *http.Request) int {
		isOfDeployment := strings.Contains(r.URL.Path, "/deployments")
		switch {
		case isWatch(r) || isDryRun(r):
		case r.Method == http.MethodPatch && isOfDeployment && listedPodsSince.Load():
			return http.StatusConflict
		case isOfDeployment || strings.HasSuffix(r.URL.Path, "/pods"):
			listedPodsSince.Store(!isOfDeployment)
		}
		return 0
	})
	r := w.to(trial.Model(trial.Deployment, "m", 2, 2))
	r.StepTimeout = 30 * time.Second
	require.NoError(t, w.run(r))
	w.assertRuns(2, 2)
}
