package cluster_test

import (
	"fmt"
	"maps"
	"math/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/driver"
)

// history is what happens to an object: a first manifest, edits by other tools, and two more manifests.
type history struct {
	shape
	manifests [3]draft
	edits     [][2]string
}

// draft is a manifest, as a count and the fields to set. OWNER stands for a reference to the sandbox's ConfigMap.
type draft struct {
	replicas int
	fields   [][2]string
}

// A choice is a path, and the values that it may have.
type choice []string

var (
	anyManifest = []choice{
		{"metadata labels team", "a", "b"}, {"metadata labels tier", "gold"}, {"metadata annotations note", "one", "two"}, {"metadata ownerReferences", "[OWNER]"},
		{"META labels track", "stable", "beta"}, {"META annotations scrape", "'true'"}, {"POD serviceAccountName", "reader", "writer"},
		{"POD tolerations", "[{key: spot, operator: Exists}]"}, {"MAIN args", "[--workers, '2']", "[-v]"},
		{"MAIN env", "[{name: A, value: '1'}]", "[{name: B, value: '2'}, {name: A, value: '3'}]"}, {"MAIN resources requests", "{cpu: '0.25'}", "{memory: 1024Mi}"},
	}
	anyEdit = []choice{
		{"metadata labels app.kubernetes.io/managed-by", "Helm"}, {"metadata annotations argocd.argoproj.io/tracking-id", "m"}, {"metadata labels team", "others"},
		{"META annotations vault", "inject"}, {"META labels cost-centre", "ml"}, {"POD imagePullSecrets", "[{name: registry}]"},
	}
	ownToShape = map[shape]struct{ manifest, edit []choice }{
		asKnative: {
			[]choice{{"POD containerConcurrency", "4", "8"}, {"META annotations autoscaling.knative.dev/max-scale", "'5'"}, {"spec traffic", "[{latestRevision: true, percent: 100, tag: prod}]"}},
			[]choice{{"spec traffic", "[{latestRevision: true, percent: 100, tag: theirs}]"}, {"metadata labels " + workload.VisibilityLabel, "cluster-local"}},
		},
		asKServe: {
			[]choice{{"POD maxReplicas", "5", "6"}, {"POD timeout", "60"}, {"spec transformer", "{containers: [{name: kserve-container, image: 'example.com/transformer:1'}]}"}},
			[]choice{{"POD maxReplicas", "7"}, {"metadata labels " + workload.VisibilityLabel, "cluster-local"}},
		},
		asRaw: {
			[]choice{{"POD scaleTarget", "70"}, {"POD deploymentStrategy", "{type: RollingUpdate, rollingUpdate: {maxSurge: 2, maxUnavailable: 0}}"}},
			[]choice{{"POD deploymentStrategy", "{type: RollingUpdate, rollingUpdate: {maxSurge: 3, maxUnavailable: 0}}"}},
		},
		asDeployment: {
			[]choice{{"spec minReadySeconds", "1"}, {"spec revisionHistoryLimit", "3", "5"}, {"spec strategy", "{rollingUpdate: {maxSurge: 2, maxUnavailable: 0}}"}},
			[]choice{{"spec progressDeadlineSeconds", "900"}, {"spec strategy rollingUpdate maxSurge", "3"}},
		},
		asStatefulSet: {
			[]choice{{"spec minReadySeconds", "1"}, {"spec persistentVolumeClaimRetentionPolicy", "{whenScaled: Delete}"}, {"spec updateStrategy", "{type: RollingUpdate}"}},
			[]choice{{"spec revisionHistoryLimit", "4"}},
		},
		asLeaderWorkers: {
			[]choice{{"spec rolloutStrategy", "{type: RollingUpdate, rollingUpdateConfiguration: {maxSurge: 2, maxUnavailable: 0}}"}, {"spec leaderWorkerTemplate restartPolicy", "None"}},
			[]choice{{"spec rolloutStrategy rollingUpdateConfiguration maxSurge", "1"}},
		},
	}
)

func drawFields(random *rand.Rand, choices []choice) (fields [][2]string) {
	for _, c := range choices {
		if random.Intn(2) == 0 {
			fields = append(fields, [2]string{c[0], c[1+random.Intn(len(c)-1)]})
		}
	}
	return fields
}

func drawHistory(seed int64) history {
	random, h := rand.New(rand.NewSource(seed)), history{shape: shapes[seed%int64(len(shapes))]}
	own := ownToShape[h.shape]
	for i := range h.manifests {
		h.manifests[i] = draft{2 + random.Intn(2), drawFields(random, slices.Concat(anyManifest, own.manifest))}
		if h.shape == asLeaderWorkers {
			h.manifests[i].replicas = 2
		}
	}
	h.edits = drawFields(random, slices.Concat(anyEdit, own.edit))
	return h
}

// twin is a sandbox in which a history is played.
type twin struct {
	*sandbox
	history
	owner *corev1.ConfigMap
}

const twinGPUs = 24

// beginHistory applies the first manifest with kubectl, and makes the others' edits.
func beginHistory(s *sandbox, h history, apply func(*sandbox, shaped)) twin {
	tw := twin{s.addGPUs(twinGPUs), h, parse[corev1.ConfigMap](s, "metadata: {name: owner}")}
	require.NoError(s, kube.Create(s.Context(), tw.owner))
	apply(s, tw.version(1))
	for _, edit := range h.edits {
		tw.patch(tw.version(1), edit[0], edit[1])
	}
	return tw
}

func (tw twin) version(number int) shaped {
	d := tw.manifests[number-1]
	m := tw.shaped(tw.shape, number, d.replicas).with("META annotations model", "churn")
	for _, field := range d.fields {
		m.with(field[0], strings.Replace(field[1], "OWNER", fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, name: owner, uid: %s}", tw.owner.UID), 1))
	}
	return m
}

func (tw twin) awaitVersion(number int) {
	tw.Helper()
	tw.awaitOnly(tw.version(number), number, tw.manifests[number-1].replicas)
}

// outcome returns the stored object, without what tells the twins' namespaces and users apart, and without Berth's stamp.
func (tw twin) outcome() string {
	obj := stored(tw.sandbox, tw.version(1).Unstructured)
	annotations := obj.GetAnnotations()
	for _, key := range []string{"serving.knative.dev/lastModifier", "deployment.kubernetes.io/revision"} {
		delete(annotations, key)
	}
	text := string(must(yaml.Marshal(map[string]any{
		"labels": obj.GetLabels(), "annotations": annotations, "owners": obj.GetOwnerReferences(), "finalizers": obj.GetFinalizers(), "spec": withoutStamps(obj.Object["spec"]),
	})))
	// LeaderWorkerSet's webhook respells quantities whenever it has a default to fill in.
	return strings.NewReplacer(tw.namespace, "NAMESPACE", string(tw.owner.UID), "UID", `gpu: "1"`, "gpu: 1", `cpu: "1"`, "cpu: 1", "memory: 1024Mi", "memory: 1Gi", `cpu: "0.25"`, "cpu: 250m").Replace(text)
}

func withoutStamps(value any) any {
	if mapping, is := value.(map[string]any); is {
		maps.DeleteFunc(mapping, func(key string, child any) bool {
			withoutStamps(child)
			return key == record.Goal || key == "annotations" && len(child.(map[string]any)) == 0
		})
	}
	return value
}

// TestTwinsEndAlike plays each history twice: by kubectl with room to spare, and by Berth with room for one more pod.
func TestTwinsEndAlike(t *testing.T) {
	t.Parallel()
	for seed := range int64(testkit.Draws(12, 100)) {
		h := drawHistory(seed)
		t.Run(fmt.Sprint(h.shape, " ", seed), func(t *testing.T) {
			t.Logf("%+v", h)
			ours := beginHistory(newSandbox(t), h, (*sandbox).apply)
			theirs := beginHistory((&sandbox{T: t}).neighbour(), h, (*sandbox).apply)
			second, before := ours.version(2), h.manifests[0].replicas
			ours.awaitAtRest()
			stranger := ours.occupy("stranger", "n", twinGPUs-h.podsOf(max(before+1, h.manifests[1].replicas)))

			typo := second.copy().with("MAIN resources", "{limit: {nvidia.com/gpu: 1}}")
			output, err := theirs.kubectl("apply", "-f", theirs.file(theirs.version(2).with("MAIN resources", "{limit: {nvidia.com/gpu: 1}}").Unstructured))
			require.Error(t, err, output)
			require.ErrorContains(t, ours.assertWritesNothing(typo.Unstructured, policy), "resources.limit")

			earlier := ours.outcome()
			require.ErrorAs(t, ours.rollOut(second.crashing()), new(*driver.AbortedError))
			ours.awaitVersion(1)
			if !h.isServerless() {
				assert.Equal(t, earlier, ours.outcome(), "the earlier spec is back")
			}

			theirs.apply(theirs.version(2))
			require.NoError(t, ours.rollOut(second))
			ours.awaitVersion(2)
			require.Equal(t, theirs.outcome(), ours.outcome())
			ours.assertNoWayBackIsKept()

			pods := uidsOf(ours.pods(nil))
			ours.apply(second)
			require.Equal(t, theirs.outcome(), ours.outcome())
			time.Sleep(time.Second)
			assert.Subset(t, pods, uidsOf(ours.pods(nil)), "applying the same manifest restarts nothing")

			require.NoError(t, kube.Delete(t.Context(), stranger))
			theirs.apply(theirs.version(3))
			ours.apply(ours.version(3))
			require.Equal(t, theirs.outcome(), ours.outcome())
			ours.awaitVersion(3)
		})
	}
}

// awaitAtRest waits until the others' edits have reached all pods.
func (tw twin) awaitAtRest() {
	tw.Helper()
	tw.eventually(func(c assert.TestingT) {
		pods := uidsOf(tw.pods(nil))
		time.Sleep(settle)
		tw.awaitVersion(1)
		assert.Equal(c, pods, uidsOf(tw.pods(nil)))
	})
}
