package manifest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/manifest"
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
