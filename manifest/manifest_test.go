package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/manifest"
	"github.com/berth/berth/placement"
)

func TestANamedObjectIsNoList(t *testing.T) {
	const text = "{apiVersion: example.com/v1, kind: AllowList, metadata: {name: a}, items: [{cidr: x}]}"
	objects := Must(manifest.Parse([]byte(text)))
	require.Len(t, objects, 1)
	Is(t, text, objects[0].Object)
}

func TestAListOfNothingHasNoObjects(t *testing.T) {
	assert.Empty(t, Must(manifest.Parse([]byte(`{"apiVersion": "v1", "kind": "PodList", "items": null}`))))
}

func TestEmptyDocumentsAreNotCounted(t *testing.T) {
	for _, faulty := range []string{"{kind: B}", "{kind: B, kind: C}"} {
		_, err := manifest.Parse([]byte("---\n# nothing\n---\napiVersion: v1\nkind: A\n---\n" + faulty))
		assert.ErrorContains(t, err, "document 2: ")
	}
}

func TestAKindIsLettersAndDigits(t *testing.T) {
	for _, kind := range []string{"Service ", "a/b", "Servic\u00e9"} {
		_, err := manifest.Parse([]byte("{apiVersion: v1, kind: '" + kind + "'}"))
		assert.ErrorContains(t, err, "must be ASCII letters and digits")
	}
}

func TestAnArrayIsAList(t *testing.T) {
	for _, text := range []string{`[{"apiVersion": "v1", "kind": "A"}, {"apiVersion": "v1", "kind": "B"}]`, "- {apiVersion: v1, kind: A}\n- {apiVersion: v1, kind: B}"} {
		Is(t, "[{apiVersion: v1, kind: A}, {apiVersion: v1, kind: B}]", Must(manifest.Parse([]byte(text))))
	}
}

func TestRefusals(t *testing.T) {
	bomb := "---\n{apiVersion: v1, kind: A, a: &a " + strings.Repeat("x", 3000) + ", b: [" + strings.Repeat("*a,", 1000) + "]}\n"
	Must(manifest.Parse([]byte(bomb)))
	for reason, text := range map[string]string{
		"excessive aliasing": strings.Repeat(bomb, 3),
		"one page":           "{apiVersion: v1, kind: PodList, metadata: {continue: more}, items: []}",
		"set twice":          `{"apiVersion": "v1", "kind": "A", "kind": "B"}`,
		"nested deeper":      `{"apiVersion": "v1", "kind": "A", "a": ` + strings.Repeat("[", 300) + strings.Repeat("]", 300) + "}",
		"not UTF-8":          "{\"apiVersion\": \"v1\", \"kind\": \"A\", \"a\": \"\xe9\"}",
		"RuntimeClass":       "{apiVersion: node.k8s.io/v1, kind: runtimeclass}",
	} {
		_, err := manifest.Parse([]byte(text))
		assert.ErrorContains(t, err, reason)
	}
}

func TestAFileOfTooManyValuesIsRefusedBeforeItIsParsed(t *testing.T) {
	for _, value := range []string{"- 1\n", "-\n", "a: b\n", "1,", "{},"} {
		_, err := manifest.Parse([]byte(strings.Repeat(value, manifest.MaxValues+1)))
		assert.ErrorContains(t, err, "the limit is 500000")
	}
}

func TestRelatedObjectsAreDecodedOnce(t *testing.T) {
	allocations := func(runtimes int) float64 {
		var objects []*unstructured.Unstructured
		for i := range runtimes {
			objects = append(objects, Object(`{apiVersion: serving.kserve.io/v1alpha1, kind: ServingRuntime, metadata: {name: r%d},
  spec: {labels: {app: r%[1]d}, supportedModelFormats: [{name: onnx, autoSelect: true, priority: %[1]d}]}}`, i))
		}
		options := berth.Options{Related: manifest.Related(objects)}
		service := Object("{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: m}, spec: {predictor: {onnx: {}}}}")
		assert.Equal(t, fmt.Sprint("r", runtimes-1), Must(placement.Roles(service, options))[0].Pods.AppLabel())
		return testing.AllocsPerRun(10, func() { Must(placement.Roles(service, options)) })
	}
	assert.InDelta(t, allocations(2), allocations(500), 5)
}
