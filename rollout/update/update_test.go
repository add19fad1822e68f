package update_test

import (
	"fmt"
	"math/rand"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/testkit/trial"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/rollouttest"
	"github.com/berth/berth/rollout/update"
)

// member is NAME-1 at one count, to be replaced by NAME-2 at another. Without old pods it is new.
type member struct {
	trial.Platform
	name     string
	from, to int
}

// version is some services behind a router, held to the safety rules at each tick.
type version struct {
	*testing.T
	*rollouttest.Cluster
	members  []member
	services []update.Service
	options  update.Options
	policy   rollout.Policy
	capacity int
	// inForce follows the router's percent after a delay.
	inForce  int
	broken   string
	random   *rand.Rand
	percents []int
	log      []string
}

func newVersion(t *testing.T, seed int64, capacity int, members ...member) *version {
	v := &version{T: t, members: members, capacity: capacity, random: rand.New(rand.NewSource(seed)), options: update.Options{SkipRoom: true, Capacity: rollout.PodCapacity(capacity)}}
	v.Cluster = rollouttest.New(rollouttest.Options{Delay: 1, Seed: seed, Ready: func(pod *corev1.Pod) bool { return v.broken == "" || !strings.HasPrefix(pod.Name, v.broken) }})
	require.NoError(t, v.Apply(trial.GPUNode("n0", capacity)))
	for _, m := range members {
		service := update.Service{Desired: trial.Model(m.Platform, m.name+"-2", 2, m.to)}
		if m.from > 0 {
			service.Replaces = m.name + "-1"
			require.NoError(t, v.Apply(trial.Model(m.Platform, service.Replaces, 1, m.from)))
		}
		v.services = append(v.services, service)
	}
	return v.settle()
}

func (v *version) settle() *version {
	for range 60 {
		v.Tick()
	}
	return v
}

func (v *version) next() rollout.Turn {
	v.options.RouterPending = v.inForce != v.options.NewPercent
	turn, err := update.Next(v.services, Must(v.List("ml", Must(update.Reads(v.services, v.options))...)), v.policy, v.options)
	require.NoError(v, err, v.log)
	return turn
}

func (v *version) run(until func() bool) rollout.Step {
	v.Helper()
	for range 3000 {
		turn, pods := v.next(), trial.CountPods(v)
		v.log = slices.Compact(append(v.log, fmt.Sprintf("%s %v %d%%\n", turn.Step, pods.Ready, v.inForce)))
		if turn.Step.Ends() || until != nil && until() {
			return turn.Step
		}
		require.NoError(v, trial.Send(v, turn.Writes), v.log)
		if turn.NewPercent != v.options.NewPercent {
			v.options.NewPercent, v.percents = turn.NewPercent, append(v.percents, turn.NewPercent)
		} else if v.random.Intn(3) == 0 {
			v.inForce = turn.NewPercent
		}
		v.Tick()
		v.judge()
	}
	require.FailNow(v, "it hangs", "%s", v.log)
	return rollout.Step{}
}

func (v *version) judge() {
	pods := trial.CountPods(v)
	require.LessOrEqual(v, pods.All, v.capacity, "rule 1: %s", v.log)
	require.Zero(v, pods.Pending, v.log)
	for _, m := range v.members {
		old, fresh, minReady := pods.Ready[m.name+"-1"], pods.Ready[m.name+"-2"], min(m.from, m.to)
		if m.from == 0 {
			require.True(v, v.inForce == 0 || fresh > 0, "%s has traffic and no pod: %s", m.name, v.log)
		} else if v.broken == "" {
			require.GreaterOrEqual(v, old+fresh, minReady, "rule 2 on %s: %s", m.name, v.log)
			require.True(v, (v.inForce-1)*minReady < 100*fresh && (99-v.inForce)*minReady < 100*old, "rule 3 on %s: %s", m.name, v.log)
		}
	}
}

// finish runs to the end, at which only one side has pods.
func (v *version) finish() {
	v.Helper()
	require.Equal(v, "done", v.run(nil).String(), v.log)
	want := map[string]int{}
	for _, m := range v.members {
		if !v.policy.Aborts() {
			want[m.name+"-2"] = m.to
		} else if m.from > 0 {
			want[m.name+"-1"] = m.from
		}
	}
	assert.Equal(v, want, trial.CountPods(v.settle()).Ready, v.log)
	assert.Equal(v, "done", v.next().Step.String())
}

func turing() []member {
	return []member{{trial.Knative, "router", 2, 2}, {trial.Knative, "enricher", 3, 3}, {trial.Knative, "ensembler", 2, 2}}
}

func TestThreeServicesMoveTogether(t *testing.T) {
	v := newVersion(t, 1, 10, turing()...)
	v.finish()
	assert.True(t, slices.IsSorted(v.percents), v.percents)

	turn := newVersion(t, 1, 9, turing()...).next()
	require.NotNil(t, turn.Step.NoFit, "each needs a spare pod")
	assert.Empty(t, turn.Writes)
}

func TestDrawnVersionsFinishOrGoBack(t *testing.T) {
	for seed := range int64(Draws(18, 36)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, capacity := rand.New(rand.NewSource(seed)), 0
			members := make([]member, 1+random.Intn(3))
			for i := range members {
				m := member{trial.Platforms[random.Intn(3)], fmt.Sprint("s", i), 1 + random.Intn(3), 1 + random.Intn(3)}
				if i > 0 && random.Intn(5) == 0 {
					m.from = 0
				}
				members[i], capacity = m, capacity+max(m.from, m.to, min(m.from, m.to)+1)+random.Intn(2)
			}
			t.Log(members, capacity)
			v := newVersion(t, seed, capacity, members...)
			if seed%3 == 0 {
				v.options = update.Options{}
			}
			if seed%2 == 1 {
				turns := random.Intn(60)
				v.run(func() bool { turns--; return turns < 0 || v.options.NewPercent == 100 })
				v.policy = v.policy.Reversed()
			}
			v.finish()
		})
	}
}

func TestANewTransformerWithAnInitialScaleIsStagedToo(t *testing.T) {
	both := func(name string, version int, annotations string) *unstructured.Unstructured {
		return Object(`{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: %s, namespace: ml}, spec: {
  predictor: {minReplicas: 2, containers: [{image: 'model:%d'}]}, transformer: {minReplicas: 3, annotations: {%s}, containers: [{image: 'transformer:%[2]d'}]}}}`, name, version, annotations)
	}
	v := newVersion(t, 1, 7)
	require.NoError(t, v.Apply(both("m-1", 1, "")))
	v.services = []update.Service{{Desired: both("m-2", 2, "autoscaling.knative.dev/initial-scale: '3'"), Replaces: "m-1"}}
	require.Equal(t, "done", v.settle().run(nil).String(), v.log)
	assert.Equal(t, map[string]int{"model:2": 2, "transformer:2": 3}, trial.CountPods(v).Images)
}

func TestKServeKeepsQuotaForThePodThatItDryRuns(t *testing.T) {
	under := func(gpus int) *version {
		v := newVersion(t, 1, gpus, member{trial.KServe, "m", 2, 2})
		v.options.Capacity = nil
		require.NoError(t, v.Apply(trial.GPUQuota(gpus)))
		return v.settle()
	}
	assert.ErrorContains(t, under(3).next().Step.Err(), "needs 4, has 3 in the quota")
	under(4).finish()
}

func TestRawServicesReplaceEachOther(t *testing.T) {
	v := newVersion(t, 1, 4, member{trial.Raw, "m", 3, 3})
	v.finish()
	assert.Equal(t, []int{34, 67, 100}, v.percents)
}

func TestAllGoBackWhileOneNewServiceHasNoPod(t *testing.T) {
	v := newVersion(t, 1, 10, turing()...)
	v.run(func() bool { return v.inForce >= 60 })
	v.broken = "enricher-2"
	v.percents = nil
	v.run(func() bool {
		ready := trial.CountPods(v).Ready
		return [3]int{ready["router-1"], ready["enricher-1"], ready["ensembler-1"]} == [3]int{2, 3, 2}
	})
	assert.Equal(t, []int{0}, v.percents, "all traffic goes back at once, before the old pods grow")
	v.broken = ""
	v.settle().finish()
}

func TestServicesThatCannotBeOneRollout(t *testing.T) {
	one := update.Service{Desired: trial.Model(trial.Knative, "a-2", 2, 1), Replaces: "a-1"}
	elsewhere := trial.Model(trial.Knative, "b-2", 2, 1)
	elsewhere.SetNamespace("other")
	for field, services := range map[string][]update.Service{
		"services":                       nil,
		"kind":                           {{Desired: Object("{apiVersion: batch/v1, kind: CronJob, metadata: {name: a, namespace: ml}}")}},
		"services[1].metadata.name":      {one, {Desired: trial.Model(trial.Knative, "b-2", 2, 1), Replaces: "a-1"}},
		"services[1].metadata.namespace": {one, {Desired: elsewhere}},
		"options.Replaces":               {{Desired: one.Desired, Replaces: "a,b"}},
	} {
		_, err := update.Reads(services, update.Options{})
		Invalid(t, err, field)
	}
	_, err := update.Reads(make([]update.Service, update.MaxServices+1), update.Options{})
	Invalid(t, err, "services")
}

func TestEveryProblemOfSeveralServicesNamesItsService(t *testing.T) {
	const template = "services[1].spec.template."
	for field, patch := range map[string]string{
		"services[1].kind":       `{"kind": "CronJob"}`,
		"services[1].apiVersion": `{"apiVersion": "serving.knative.dev/v2"}`,
		template + "metadata.annotations[autoscaling.knative.dev/window]": `{"spec": {"template": {"metadata": {"annotations": {"autoscaling.knative.dev/window": "x"}}}}}`,
		template + "spec.containers[0].resources.limits[gpu]":             `{"spec": {"template": {"spec": {"containers": [{"image": "m", "resources": {"limits": {"gpu": 1}}}]}}}}`,
	} {
		v := newVersion(t, 1, 4, member{trial.Knative, "a", 1, 1}, member{trial.Knative, "b", 1, 1})
		lists := Must(v.List("ml", Must(update.Reads(v.services, v.options))...))
		v.services[1].Desired = Patched(v.services[1].Desired, []byte(patch))
		_, err := update.Next(v.services, lists, v.policy, v.options)
		Invalid(t, err, field)
	}
}

func TestADryRunNamesItsPartOfTheManifestAmongSeveralServices(t *testing.T) {
	v := newVersion(t, 1, 4, member{trial.Knative, "a", 1, 1}, member{trial.KServe, "b", 1, 1})
	lists := Must(v.List("ml", Must(update.Reads(v.services, v.options))...))
	var fields []string
	for _, dryRun := range Must(update.DryRuns(v.services, lists, v.options)) {
		fields = append(fields, dryRun.Field)
	}
	assert.Equal(t, []string{"", "", "spec.predictor"}, fields)
}

func TestAServiceThatIsBornTooLargeGivesTheOthersTheirRoomBack(t *testing.T) {
	for name, options := range map[string]update.Options{"by a capacity": {SkipRoom: true, Capacity: rollout.PodCapacity(10)}, "by the nodes": {}} {
		t.Run(name, func(t *testing.T) {
			v := newVersion(t, 1, 10, turing()...)
			v.options = options
			v.run(func() bool { return v.next().Step.Action == rollout.ActionCreate })
			withoutPlaceholder := v.next().Writes[:1]
			require.NoError(t, trial.Send(v, withoutPlaceholder))
			require.Equal(t, 2, trial.CountPods(v.settle()).Ready["router-2"])

			v.finish()
		})
	}
}

func TestHalfMadeInputIsAnError(t *testing.T) {
	desired := []update.Service{{Desired: trial.Model(trial.Knative, "m", 2, 1)}}
	_, err := update.Next(desired, nil, rollout.Policy{}, update.Options{Snapshot: gang.Snapshot{}.ExtendedResourceToleration(true)})
	assert.ErrorContains(t, err, "options.Snapshot: Required value")

	live := trial.Model(trial.Knative, "m", 1, 1)
	live.Object["spec"] = map[string]any{}
	live.SetUID("u")
	live.SetResourceVersion("1")
	_, err = update.Next(desired, []runtime.Object{live}, rollout.Policy{}, update.Options{})
	assert.ErrorContains(t, err, "spec.template")
}
