package check

import (
	"math/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"
)

func TestGoodNamesAreThoseOfPackageValidation(t *testing.T) {
	random, pieces := rand.New(rand.NewSource(1)), []string{"a", "a", "7", "Z", "-", "_", ".", "/", " ", "é", "\n", strings.Repeat("b", 31)}
	for range 50_000 {
		name := ""
		for range random.Intn(6) {
			name += pieces[random.Intn(len(pieces))]
		}
		require.Equal(t, len(validation.IsDNS1123Label(name)) == 0, IsDNSLabel(name), name)
		require.Equal(t, len(validation.IsValidLabelValue(name)) == 0, isLabelValue(name), name)
		// A prefix may have longer parts, which take the slow way.
		if len(name) <= longestName || isLabelKey(name) {
			require.Equal(t, len(validation.IsQualifiedName(name)) == 0, isLabelKey(name), name)
		}
	}
}
