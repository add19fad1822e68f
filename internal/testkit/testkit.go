// Package testkit holds what the tests of several packages share.
package testkit

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/plain"
)

// Must returns the value of a call that is not under test.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Parse decodes formatted YAML.
func Parse[T any](format string, args ...any) *T {
	var value T
	if err := yaml.Unmarshal([]byte(fmt.Sprintf(format, args...)), &value); err != nil {
		panic(err)
	}
	return &value
}

// Object decodes a formatted manifest.
func Object(format string, args ...any) *unstructured.Unstructured {
	return Parse[unstructured.Unstructured](format, args...)
}

// Patched returns an object as a merge patch leaves it.
func Patched(obj runtime.Object, patch []byte) *unstructured.Unstructured {
	return Object("%s", Must(jsonpatch.MergePatch(Must(json.Marshal(obj)), patch)))
}

// Pick draws one of the values.
func Pick[T any](random interface{ Intn(n int) int }, values ...T) T {
	return values[random.Intn(len(values))]
}

// At returns the value under a path of keys and list indices in an object's JSON form, or nil.
func At(obj any, path ...any) any {
	value := Must(plain.Copy(obj))
	for _, step := range path {
		if index, ok := step.(int); ok {
			list, _ := value.([]any)
			value = nil
			if index < len(list) {
				value = list[index]
			}
		} else {
			mapping, _ := value.(map[string]any)
			value = mapping[fmt.Sprint(step)]
		}
	}
	return value
}

// Is checks that a value's JSON form is that of the YAML.
func Is(t testing.TB, want string, have any) {
	t.Helper()
	assert.YAMLEq(t, want, string(Must(yaml.Marshal(have))))
}

// Resources returns a list from names and quantities in turn.
func Resources(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for i := 0; i < len(pairs); i += 2 {
		list[corev1.ResourceName(pairs[i])] = resource.MustParse(pairs[i+1])
	}
	return list
}

// Invalid checks that an error is a 422 about exactly these fields.
func Invalid(t testing.TB, err error, fields ...string) {
	t.Helper()
	require.ErrorAs(t, err, new(*field.Error))
	assert.True(t, apierrors.IsInvalid(err))
	var have []string
	for _, problem := range check.Problems(err) {
		if !slices.Contains(have, problem.Field) {
			have = append(have, problem.Field)
		}
	}
	assert.ElementsMatch(t, fields, have, "%v", err)
}

// Codes returns the distinct codes of findings, in order.
func Codes(findings berth.Findings) []berth.Code {
	var codes []berth.Code
	for _, finding := range findings {
		if !slices.Contains(codes, finding.Code) {
			codes = append(codes, finding.Code)
		}
	}
	return codes
}

// NoAllocations checks that work allocates nothing once it has run a few times.
func NoAllocations(t testing.TB, work func()) {
	t.Helper()
	for range 5 {
		work()
	}
	assert.Zero(t, testing.AllocsPerRun(50, work))
}

// Benchmark times work.
func Benchmark(b *testing.B, work func()) {
	work()
	b.ReportAllocs()
	b.ResetTimer()
	for range b.N {
		work()
	}
}

// InFull reports whether the long tests run whole, as under .ci/run all.
// Call it from a test: Go's test cache does not see what is read as a package starts.
func InFull() bool { return os.Getenv("BERTH_TEST_ALL") != "" }

// Draws returns how many seeded cases a test tries. Like InFull, it is for a running test.
func Draws(usually, inFull int) int {
	if InFull() {
		return inFull
	}
	return usually
}

// InMode returns a cluster whose KServe has this default mode.
func InMode(mode berth.Mode) berth.Cluster {
	return berth.Cluster{KServe: berth.KServe{DefaultMode: mode}}
}

// OnKubernetes returns a cluster of the release 1.minor.
func OnKubernetes(minor int) berth.Cluster {
	return berth.Cluster{Kubernetes: berth.Version{Major: 1, Minor: minor}}
}
