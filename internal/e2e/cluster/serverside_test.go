package cluster_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/config"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/driver"
)

const applier = "platform"

func (s *sandbox) applyOnServer(m shaped, flags ...string) {
	s.Helper()
	s.eventually(func(c assert.TestingT) {
		output, err := s.kubectl(append([]string{"apply", "--server-side", "--field-manager", applier, "-f", s.file(m.Unstructured)}, flags...)...)
		assert.NoError(c, err, output)
	})
}

func (s *sandbox) rollOutFor(m shaped) error {
	return newDriver(s.host()).Run(s.Context(), s.logged(driver.Rollout{Desired: m.Unstructured, FieldManager: applier}))
}

// fieldsOf returns what a manager owns of the live object, as JSON.
func (s *sandbox) fieldsOf(manager string, m shaped) (fields string) {
	for _, entry := range stored(s, m.Unstructured).GetManagedFields() {
		if entry.Manager == manager && entry.Subresource == "" {
			fields += string(entry.FieldsV1.Raw)
		}
	}
	return fields
}

// assertLeftTo checks that a manager has the manifest's fields, and none of the rollout's records.
func (s *sandbox) assertLeftTo(manager string, m shaped) {
	s.Helper()
	assert.Contains(s, s.fieldsOf(manager, m), "f:containers")
	assert.NotContains(s, s.fieldsOf(manager, m), record.Goal)
	assert.Empty(s, s.fieldsOf(record.FieldManager, m))
	assert.NotContains(s, stored(s, m.Unstructured).GetAnnotations(), workload.LastApplied)
}

// TestTwinsEndAlikeForAFieldManager plays each history by a server-side apply, and by Berth for that manager.
func TestTwinsEndAlikeForAFieldManager(t *testing.T) {
	t.Parallel()
	const force = "--force-conflicts"
	for seed := range int64(testkit.Draws(6, 36)) {
		h := drawHistory(seed)
		// Knative refuses a plain server-side apply that drops the last annotation, since its own would go with that.
		for i := 0; h.shape == asKnative && i < len(h.manifests); i++ {
			h.manifests[i].fields = append(h.manifests[i].fields, [2]string{"metadata annotations owner", "ml"})
		}
		t.Run(fmt.Sprint(h.shape, " ", seed), func(t *testing.T) {
			t.Logf("%+v", h)
			applies := func(s *sandbox, m shaped) { s.applyOnServer(m) }
			ours := beginHistory(newSandbox(t), h, applies)
			theirs := beginHistory((&sandbox{T: t}).neighbour(), h, applies)
			second := ours.version(2)
			ours.awaitAtRest()
			stranger := ours.occupy("stranger", "n", twinGPUs-h.podsOf(max(h.manifests[0].replicas+1, h.manifests[1].replicas)))

			earlier := ours.outcome()
			require.ErrorAs(t, ours.rollOutFor(second.crashing()), new(*driver.AbortedError))
			ours.awaitVersion(1)
			ours.assertLeftTo(applier, second)
			if !h.isServerless() {
				assert.Equal(t, earlier, ours.outcome(), "the earlier spec is back")
			}

			theirs.applyOnServer(theirs.version(2), force)
			require.NoError(t, ours.rollOutFor(second))
			ours.awaitVersion(2)
			require.Equal(t, theirs.outcome(), ours.outcome())
			ours.assertLeftTo(applier, second)

			generation := stored(ours.sandbox, second.Unstructured).GetGeneration()
			require.NoError(t, ours.rollOutFor(second))
			ours.applyOnServer(second)
			time.Sleep(time.Second)
			assert.Equal(t, generation, stored(ours.sandbox, second.Unstructured).GetGeneration(), "the same manifest changes nothing, and meets no conflict")

			require.NoError(t, kube.Delete(t.Context(), stranger))
			theirs.applyOnServer(theirs.version(3), force)
			ours.applyOnServer(ours.version(3), force)
			require.Equal(t, theirs.outcome(), ours.outcome())
		})
	}
}

func TestAFieldManagerAdoptsWhatKubectlHasApplied(t *testing.T) {
	s, first := running(t, asDeployment, 2, 3, func(m shaped) shaped { return m.with("metadata labels team", "a") })
	note := stored(s, first.Unstructured).GetAnnotations()[workload.LastApplied]
	output, err := s.program("-field-manager", applier, s.file(s.shaped(asDeployment, 2, 2).Unstructured)).CombinedOutput()
	require.NoError(t, err, "%s", output)
	s.awaitOnly(first, 2, 2)
	live := stored(s, first.Unstructured)
	assert.Equal(t, note, live.GetAnnotations()[workload.LastApplied])
	assert.Equal(t, "a", live.GetLabels()["team"], "it is kubectl's")
	s.applyOnServer(s.shaped(asDeployment, 3, 2))
	s.awaitOnly(first, 3, 2)
}

func TestTheDriverAppliesSettingsUnderItsOwnRights(t *testing.T) {
	onEach(t, []shape{asKnative, asRaw}, func(t *testing.T, sh shape) {
		s := newSandbox(t).addGPUs(3)
		settings := must(config.Load([]byte("{budget: {minAvailable: 1}, topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]}")))
		for version := 1; version <= 2; version++ {
			m := s.shaped(sh, version, 2)
			require.NoError(t, newDriver(s.host()).Run(t.Context(), s.logged(driver.Rollout{Desired: m.Unstructured, Settings: &settings})))
			s.awaitOnly(m, version, 2)
			assert.Len(t, s.pods(nil)[0].Spec.TopologySpreadConstraints, 1)
		}
		s.eventually(func(c assert.TestingT) {
			output, err := s.kubectl("get", "pdb", "-n", s.namespace, "-o", "jsonpath={.items[*].status.currentHealthy} {.items[*].metadata.ownerReferences[*].name}")
			assert.NoError(c, err)
			assert.Equal(c, "2 m", output)
		})
	})
}
