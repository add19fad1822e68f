package merge_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout/internal/merge"
)

func inJSON(text string) []byte { return Must(yaml.YAMLToJSON([]byte(text))) }

var podSpec = reflect.TypeFor[corev1.PodSpec]()

func TestThreeWay(t *testing.T) {
	for name, tc := range map[string]struct {
		goType                          reflect.Type
		applied, manifest, live, merged string
	}{
		"what was named goes, and what others set stays": {
			podSpec, "{hostname: a, subdomain: a}", "{hostname: b}", "{hostname: a, subdomain: a, nodeName: theirs}", "{hostname: b, nodeName: theirs}",
		},
		"a built-in kind's list is merged by its key": {
			podSpec, "{containers: [{name: a}]}", "{containers: [{name: b}]}", "{containers: [{name: a}, {name: theirs}]}", "{containers: [{name: theirs}, {name: b}]}",
		},
		"a custom resource's list is replaced": {
			nil, "{containers: [{name: a}]}", "{containers: [{name: b}]}", "{containers: [{name: a}, {name: theirs}]}", "{containers: [{name: b}]}",
		},
		"a field that the type lacks is plain JSON": {
			podSpec, "{later: {a: 1, list: [{x: 1}]}}", "{later: {list: [{x: 2}]}}", "{later: {a: 1, b: 2, list: [{x: 1}]}}", "{later: {b: 2, list: [{x: 2}]}}",
		},
	} {
		merged, err := merge.ThreeWay(inJSON(tc.applied), inJSON(tc.manifest), inJSON(tc.live), tc.goType)
		require.NoError(t, err, name)
		assert.JSONEq(t, string(inJSON(tc.merged)), string(merged), name)
	}
}

func TestAMalformedListIsNotQuoted(t *testing.T) {
	live := inJSON("{containers: [{name: a, env: [{name: A}]}]}")
	for _, env := range []string{"[{value: hunter2}]", "[null, {name: B, value: hunter2}]"} {
		_, err := merge.ThreeWay(live, inJSON("{containers: [{name: a, env: "+env+"}]}"), live, podSpec)
		require.Error(t, err, env)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestUndoKeepsLaterChanges(t *testing.T) {
	undone := Must(merge.Undo(inJSON("{a: 1, dropped: 1}"), inJSON("{a: 2, added: 1}"), inJSON("{a: 2, added: 1, later: 1}")))
	assert.JSONEq(t, `{"a":1,"dropped":1,"later":1}`, string(undone))
}
