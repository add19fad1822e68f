package engine

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth/berth/internal/workload"
)

func TestAStrategyForAnAutoscalersCountKeepsEnoughPodsAndNoMoreThanFit(t *testing.T) {
	for _, demand := range []int{2, 7, 100, 101, 199, 300, 1234} {
		m := move{state: State{Demand: demand}}
		for ready := 1; ready < demand; ready++ {
			for _, allowed := range [][2]int{{ready, ready}, {1, ready}, {ready, demand - 1}} {
				fewest, most := allowed[0], allowed[1]
				strategy := m.keepingOfDemand(ready, fewest, most)
				_, unavailable, err := workload.Fenceposts(strategy, demand)
				require.NoError(t, err)
				require.GreaterOrEqual(t, demand-unavailable, fewest, "of %d", demand)
				require.LessOrEqual(t, demand-unavailable, most, "of %d", demand)
				if somePercentWillDo := 100*(most-fewest+1) >= demand; somePercentWillDo {
					require.Equal(t, intstr.String, strategy.RollingUpdate.MaxUnavailable.Type, "%v of %d", allowed, demand)
				}
			}
		}
	}
}
