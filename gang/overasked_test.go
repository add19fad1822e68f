package gang_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
)

func TestMoreThanTheClusterHasIsCertain(t *testing.T) {
	var all []corev1.Node
	for i := range 2000 {
		all = append(all, node(fmt.Sprintf("n%d z%d/r%d 8", i, i/1000, i/4)))
	}
	for _, builder := range []gang.ColocationBuilder{racks, racks.BestEffort(), gang.Colocate("zone")} {
		_, err := snapshot(all).Fit(Must(builder.Build()), shaped("w", 800, 16, 1, 0), shaped("x", 400, 3, 3, 0))
		var noFit *gang.NoFitError
		require.ErrorAs(t, err, &noFit)
		assert.True(t, noFit.Certain)
	}
}

func TestTwoShapesThatBarelyMissAreCertain(t *testing.T) {
	var all []corev1.Node
	for i := range 600 {
		all = append(all, node(fmt.Sprintf("n%d z%d/r%d 8", i, i/100, i/10)))
	}
	anywhere := Must(racks.Within("zone").BestEffort().Build())
	for _, tc := range []struct{ large, small, most int }{{5, 4, 800}, {5, 3, 1000}, {7, 2, 1600}} {
		fit := func(pods int) error {
			_, err := snapshot(all).Fit(anywhere, shaped("large", 200, 1, tc.large, 0), shaped("small", pods, 1, tc.small, 0))
			return err
		}
		assert.NoError(t, fit(tc.most), tc)
		assert.ErrorContains(t, fit(tc.most+1), "this is certain", tc)
	}
}
