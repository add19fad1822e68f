package object_test

import (
	"encoding/json"
	"math/rand"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/workload"
)

const manifest = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: d, namespace: ml, resourceVersion: "4", labels: {a: b}},
  spec: {replicas: 2, template: {metadata: {annotations: {note: x}}, spec: {nodeSelector: {pool: gpu}, containers: [{name: c, image: i, env: [{name: A}]}]}}}}`

func open(obj runtime.Object) *object.Doc {
	return object.Open(new(check.Report), obj, workload.Deployment.Kind, nil)
}

// edit makes one change of those that adapters make.
func edit(random *rand.Rand, doc *object.Doc) {
	template, key := doc.Field("spec", "template"), string(rune('a'+random.Intn(3)))
	terms := template.Field("spec", "affinity", "podAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
	[]func(){
		func() { doc.Labels().Key(key).Set("v") },
		func() { doc.Labels().Key(key).Delete() },
		func() { template.Field("metadata", "annotations").SetStrings(map[string]string{key: "1"}) },
		func() { template.Field("metadata", "annotations").SetStrings(nil) },
		func() { doc.Field("spec", "replicas").Set(random.Intn(3)) },
		func() { doc.Field("spec", "replicas").Set(nil) },
		func() { template.Field("spec", "schedulerName").SetText([]string{"", "s"}[random.Intn(2)]) },
		func() { object.SetList(terms, []corev1.PodAffinityTerm{{TopologyKey: key}}) },
		func() { object.SetList[corev1.PodAffinityTerm](terms, nil) },
		func() { template.Field("spec", "containers").Items()[0].Field("image").Set(key) },
	}[random.Intn(10)]()
}

func TestTypedAndUnstructuredObjectsAreEditedAlike(t *testing.T) {
	for seed := range int64(300) {
		typed, loose := Parse[appsv1.Deployment](manifest), Object(manifest)
		var patched []byte
		for _, obj := range []runtime.Object{typed, loose} {
			edits := func(doc *object.Doc) {
				random := rand.New(rand.NewSource(seed))
				for range 8 {
					edit(random, doc)
				}
			}
			before, doc := obj.DeepCopyObject(), open(obj)
			fork := doc.Fork()
			patched = Must(json.Marshal(obj))
			for _, write := range doc.Patch(edits) {
				patched = Must(jsonpatch.MergePatch(patched, write.Body))
			}
			edits(doc)
			require.Equal(t, before, obj, "seed %d: changed before the commit", seed)
			require.JSONEq(t, string(open(before).JSON()), string(fork.JSON()), "seed %d: the fork has changed", seed)
			Must(doc.Commit())
			require.Equal(t, Parse[appsv1.Deployment]("%s", Must(json.Marshal(obj))), Parse[appsv1.Deployment]("%s", patched), "seed %d: the patch", seed)
		}
		require.Equal(t, typed, Parse[appsv1.Deployment]("%s", Must(json.Marshal(loose))), "seed %d", seed)
	}
}

func TestAFieldThatTheTypeLacksChangesNothing(t *testing.T) {
	typed := Parse[appsv1.Deployment](manifest)
	doc := open(typed)
	doc.Labels().Key("new").Set("v")
	doc.Field("spec", "newer", "field").Set(1)
	_, err := doc.Commit()
	Invalid(t, err, "spec.newer.field")
	assert.Equal(t, Parse[appsv1.Deployment](manifest), typed)
}

func TestReadingATypedObjectCopiesNothingOfIt(t *testing.T) {
	allocations := func(variables int) float64 {
		typed := Parse[appsv1.Deployment](manifest)
		for range variables {
			typed.Spec.Template.Spec.Containers = append(typed.Spec.Template.Spec.Containers, typed.Spec.Template.Spec.Containers[0])
		}
		return testing.AllocsPerRun(10, func() {
			doc := open(typed)
			_, _ = doc.Name(), object.PodSpec(doc.Field("spec", "template", "spec"))
		})
	}
	assert.Equal(t, int(allocations(0)), int(allocations(1000)))
	assert.Less(t, allocations(0), 12.0)
}
