package engine

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/berth/berth/internal/workload"
)

func TestAStrategyForAnAutoscalersCountKeepsItsPods(t *testing.T) {
	for _, demand := range []int{2, 7, 100, 101, 199, 300, 1234} {
		for _, minReplicas := range []int{1, demand} {
			for ready := 1; ready < demand; ready++ {
				m := move{goal: Goal{MinReplicas: minReplicas}, state: State{Demand: demand}}
				_, unavailable, err := workload.Fenceposts(m.keepingOfDemand(ready), demand)
				require.NoError(t, err)
				require.GreaterOrEqual(t, demand-unavailable, ready, "of %d", demand)
				require.Positive(t, unavailable, "%d of %d", ready, demand)
				if demand <= 100 || minReplicas == demand {
					require.Equal(t, ready, demand-unavailable, "of %d", demand)
				}
			}
		}
	}
}
