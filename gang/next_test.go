package gang_test

import (
	"fmt"
	"math/rand"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/record"
	. "github.com/berth/berth/internal/testkit"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// write returns an object as the API server would leave it. It may be nil for a creation.
func write(obj *unstructured.Unstructured, w berth.Write) *unstructured.Unstructured {
	if w.Method == http.MethodPost {
		return asStored(Object("%s", w.Body))
	}
	next := Patched(obj, w.Body)
	next.SetResourceVersion(strconv.Itoa(Must(strconv.Atoi(obj.GetResourceVersion())) + 1))
	if !assert.ObjectsAreEqual(obj.Object["spec"], next.Object["spec"]) {
		next.SetGeneration(obj.GetGeneration() + 1)
	}
	return next
}

func asStored(obj *unstructured.Unstructured) *unstructured.Unstructured {
	obj.SetUID(types.UID(obj.GetName()))
	obj.SetResourceVersion("1")
	obj.SetGeneration(1)
	return obj
}

func edited(obj *unstructured.Unstructured, patch string) *unstructured.Unstructured {
	return write(obj, berth.Write{Body: Must(yaml.YAMLToJSON([]byte(patch)))})
}

func podsOf(pods ...*corev1.Pod) (list []corev1.Pod) {
	for _, p := range pods {
		list = append(list, *p)
	}
	return list
}

const (
	unschedulable = `status: {conditions: [{type: PodScheduled, status: "False", lastTransitionTime: "2026-01-01T12:00:00Z"}]}`
	terminating   = `metadata: {deletionTimestamp: "2026-01-01T12:00:00Z"}`
)

// lifeOf is one job that Next takes on.
type lifeOf struct {
	gang.Submission
	obj  *unstructured.Unstructured
	room gang.Snapshot
	pods []corev1.Pod
	now  time.Time
}

// run takes turns until one writes nothing or resumes the job, and returns that one.
func (l *lifeOf) run() gang.Turn {
	for range 10 {
		l.Object = l.obj
		turn := Must(gang.Next(l.Submission, l.pods, Must(l.room.With(&corev1.PodList{Items: l.pods})), l.now))
		for _, w := range turn.Writes {
			l.obj = write(l.obj, w)
		}
		if len(turn.Writes) == 0 || turn.Resumes {
			return turn
		}
	}
	panic("it never stops writing")
}

// stick gives the job these pods and one that finds no node, and lets the time pass.
func (l *lifeOf) stick(bound ...*corev1.Pod) gang.Turn {
	l.pods = podsOf(append(bound, trainPod("waiting", "", unschedulable))...)
	l.run()
	l.now = l.now.Add(5 * gang.DefaultStuckAfter)
	return l.run()
}

func (l *lifeOf) rack() any { return template(l.obj, 0, "spec", "nodeSelector", "rack") }

func started(t *testing.T, gpus ...int) *lifeOf {
	l := &lifeOf{Submission: gang.Submission{Colocation: shared}, obj: jobSet(job("w", 1, 2, "", "")), room: cluster(gpus), now: noon}
	require.True(t, l.run().Resumes)
	return l
}

func TestAStuckJobWaitsItsTimeAndMovesInPlace(t *testing.T) {
	l := started(t, 2, 3)
	l.room, l.pods = cluster([]int{1, 3}), podsOf(trainPod("p0", "a1"), trainPod("p1", "", unschedulable))
	before := l.obj.DeepCopy()
	// The pod's own time may be that of a gate.
	l.now = noon.Add(time.Hour)
	assert.Equal(t, gang.StateStarting, l.run().State)
	l.now = l.now.Add(gang.DefaultStuckAfter - time.Second)
	assert.Equal(t, gang.StateStarting, l.run().State)
	assert.Equal(t, before.GetGeneration(), l.obj.GetGeneration())

	l.now = l.now.Add(time.Second)
	assert.Equal(t, gang.StateMoving, l.run().State)
	assert.Equal(t, true, At(l.obj, "spec", "suspend"))
	l.pods = nil
	assert.True(t, l.run().Resumes)
	assert.Equal(t, []any{"b", "1"}, []any{l.rack(), template(l.obj, 0, "metadata", "labels", record.Attempt)})
	assert.Equal(t, template(before, 0, "spec", "affinity"), template(l.obj, 0, "spec", "affinity"), "JobSet lets that not change")
	assert.NotContains(t, l.obj.GetAnnotations(), record.Avoided, "the count explains the failure")
}

func TestAFailureThatNoCountExplainsIsTriedAgainEverMoreSlowly(t *testing.T) {
	l := started(t, 2)
	for _, backOff := range []time.Duration{2 * time.Minute, 4 * time.Minute, 8 * time.Minute} {
		require.Equal(t, gang.StateMoving, l.stick(trainPod("p0", "a1")).State)
		l.pods, l.now = nil, l.now.Add(backOff-time.Second)
		assert.Contains(t, l.run().Message, "in a domain that failed before")
		l.now = l.now.Add(time.Second)
		require.True(t, l.run().Resumes)
	}
}

func TestAJobMayStayWhereFewerOfItsPodsFit(t *testing.T) {
	l := &lifeOf{Submission: gang.Submission{Colocation: shared}, obj: jobSet(job("w", 2, 2, "", "")), room: cluster([]int{4, 2}), now: noon}
	require.True(t, l.run().Resumes)
	l.room = cluster([]int{3, 2})
	require.Equal(t, gang.StateMoving, l.stick(trainPod("p0", "a1"), trainPod("p1", "a1"), trainPod("p2", "a1")).State)
	l.pods = nil
	assert.Equal(t, "it goes to rack=a and rack=b", l.run().Message)
}

func TestWhereNodesCanBeAdded(t *testing.T) {
	growing := gang.Submission{Colocation: shared, Options: berth.Options{Cluster: berth.Cluster{NodesCanBeAdded: true}}}
	t.Run("a job that cannot go without its pin keeps its Pending pods", func(t *testing.T) {
		obj, _ := pinnedOn(cluster([]int{2}), jobSet(job("w", 1, 2, "", "")), racks)
		l := &lifeOf{Submission: growing, obj: asStored(obj), room: cluster(nil), now: noon}
		assert.Equal(t, gang.StateStuck, l.stick().State)
	})
	t.Run("jobs without a pin share the quota", func(t *testing.T) {
		room := Must(cluster(nil).With(Object("{apiVersion: v1, kind: ResourceQuota, metadata: {name: gpus, namespace: ml}, spec: {hard: {requests.nvidia.com/gpu: 4}}}")))
		first := &lifeOf{Submission: growing, obj: named("first", jobSet(job("w", 1, 3, "", ""))), room: room, now: noon}
		require.True(t, first.run().Resumes)
		second := &lifeOf{Submission: growing, obj: jobSet(job("w", 1, 3, "", "")), room: Must(room.With(first.obj)), now: noon}
		assert.Contains(t, second.run().Message, "the ResourceQuota gpus has free 1")
	})
	for scaled, tries := range map[int]bool{0: true, 1: false} {
		all := nodes("gpus z/a 2", "cpus z/b 0")
		all[scaled].Labels["karpenter.sh/nodepool"] = "pool"
		l := &lifeOf{Submission: gang.Submission{Colocation: shared}, obj: jobSet(job("w", 1, 2, "", "")), room: snapshot(all, pod("gpus", "metadata: {name: p}")), now: noon}
		assert.Equal(t, tries, l.run().Resumes, "Karpenter has %s", all[scaled].Name)
	}
}

func TestAnOlderJobOfOtherLevelsGoesFirst(t *testing.T) {
	all := nodes("a y/a 2", "b x/b 1", "c x/c 2")
	byZone := Must(gang.NewSnapshot(all, []corev1.Pod{pod("b", "metadata: {name: p}")}, "zone"))
	older := &lifeOf{Submission: gang.Submission{Colocation: Must(gang.Colocate("zone").Build())}, obj: named("older", jobSet(job("w", 1, 3, "", ""))), room: byZone, now: noon}
	require.Equal(t, gang.StateWaiting, older.run().State)
	room := Must(Must(gang.NewSnapshot(all, nil, "rack")).With(older.obj))
	younger := &lifeOf{Submission: gang.Submission{Colocation: shared}, obj: jobSet(job("w", 1, 1, "", "")), room: room, now: noon.Add(time.Second)}
	assert.Equal(t, "it goes to rack=a", younger.run().Message, "rack b is tighter")
}

func TestAQuotaThatHoldsPodsBackSuspendsTheJob(t *testing.T) {
	l := started(t, 2)
	quota := Object("{apiVersion: v1, kind: ResourceQuota, metadata: {name: gpus, namespace: ml}, spec: {hard: {requests.nvidia.com/gpu: 4}}, status: {used: {requests.nvidia.com/gpu: 4}}}")
	l.room, l.pods = Must(l.room.With(quota)), podsOf(trainPod("p0", "a1"))
	_, _, err := gang.Retry(l.obj, l.pods, l.room, shared, all)
	assert.ErrorContains(t, err, "the ResourceQuota gpus has free 0 of requests.nvidia.com/gpu, and the pods need 1")
	assert.Equal(t, gang.StateStarting, l.run().State)
	l.now = l.now.Add(gang.DefaultStuckAfter)
	assert.Equal(t, gang.StateMoving, l.run().State)
}

func TestOnlyBerthsOwnSuspensionIsLifted(t *testing.T) {
	waiting := func() *lifeOf {
		l := &lifeOf{Submission: gang.Submission{Colocation: shared}, obj: jobSet(job("w", 1, 2, "", "")), room: cluster([]int{2}, pod("a1", "metadata: {name: p}")), now: noon}
		require.Equal(t, gang.StateWaiting, l.run().State)
		l.room = cluster([]int{2})
		return l
	}
	l := waiting()
	l.obj = edited(l.obj, "spec: {ttlSecondsAfterFinished: 5}")
	assert.True(t, l.run().Resumes, "another edit")

	l = waiting()
	l.obj = edited(edited(l.obj, "spec: {suspend: false}"), "spec: {suspend: true}")
	assert.Equal(t, gang.StateSuspended, l.run().State, "resumed and suspended, unseen")

	l = waiting()
	l.obj = edited(edited(l.obj, "spec: {ttlSecondsAfterFinished: 5}"), `{spec: {ttlSecondsAfterFinished: 6}, metadata: {managedFields: [{manager: berth, fieldsV1: {"f:spec": {"f:suspend": {}}}}]}}`)
	assert.True(t, l.run().Resumes, "two other edits")

	l = waiting()
	l.obj = Object("%s", manifest("", "suspend: true", job("w", 1, 2, "", "")))
	assert.Equal(t, gang.StateSuspended, l.run().State, "in the manifest")

	l = waiting()
	unstructured.RemoveNestedField(l.obj.Object, "metadata", "uid")
	unstructured.RemoveNestedField(l.obj.Object, "metadata", "resourceVersion")
	assert.True(t, l.run().Resumes, "a manifest that was saved while it waited")
}

func TestRetry(t *testing.T) {
	pinned := func(builder gang.ColocationBuilder, replicas int, spec string) *unstructured.Unstructured {
		obj, _ := pinnedOn(cluster([]int{2, 2}), Object("%s", manifest("", spec, job("w", replicas, 2, "", ""))), builder)
		return asStored(obj)
	}
	half := podsOf(trainPod("p0", "a1"), trainPod("p1", ""))
	wasInA := pinned(racks, 1, "")
	wasInA.SetAnnotations(map[string]string{record.Avoided: `{"v":1,"data":[{"rack":"b"}]}`})
	claims := asStored(Object("%s", manifest("", "", job("w", 1, 2, "", "resourceClaims: [{name: gpu}]"))))
	claims = Object("%s", strings.Replace(string(Must(claims.MarshalJSON())), "nvidia.com/gpu", "cpu", 1))
	for name, tc := range map[string]struct {
		obj     *unstructured.Unstructured
		builder gang.ColocationBuilder
		pods    []corev1.Pod
		gpus    []int
		want    string
	}{
		"a lost node":            {pinned(racks, 1, ""), racks, half, []int{1, 2}, "rack=b [PATCH jobsets/train]"},
		"for no counted reason":  {pinned(racks, 1, ""), racks, half, []int{2, 3}, "rack=b [PATCH jobsets/train]"},
		"it owns claims":         {pinned(racks, 1, "volumeClaimPolicies: [{templates: [{metadata: {name: data}}]}]"), racks, half, []int{1, 2}, "rack=b [PATCH jobsets/train]"},
		"avoided while it helps": {wasInA, racks, half, []int{1, 2, 3}, "rack=c"},
		"and no longer":          {wasInA, racks, half, []int{1, 2}, "rack=b"},
		"nowhere to go":          {pinned(racks, 1, ""), racks, half, []int{1, 1}, "no fit"},
		"whole":                  {pinned(racks, 1, ""), racks, podsOf(trainPod("p0", "a1"), trainPod("p1", "a1")), []int{2, 2}, gang.ErrNotStuck.Error()},
		"nominated":              {pinned(racks, 1, ""), racks, podsOf(trainPod("p1", "", "status: {nominatedNodeName: a1}")), []int{1, 2}, gang.ErrNotStuck.Error()},
		"gated":                  {pinned(racks, 1, ""), racks, podsOf(trainPod("p1", "", "spec: {schedulingGates: [{name: g}]}")), []int{1, 2}, gang.ErrNotStuck.Error()},
		"suspended by a person":  {edited(pinned(racks, 1, ""), "spec: {suspend: true}"), racks, half, []int{1, 2}, gang.ErrNotStuck.Error()},
		"a silent node":          {pinned(racks, 1, ""), racks, podsOf(trainPod("p0", "gone", terminating)), []int{1, 2}, "stuck Terminating on the node gone"},
		"devices by claim":       {claims, racks, half, []int{1, 2}, "resourceClaims: Forbidden"},
		"a pin for two racks":    {pinned(racks, 2, ""), racks, half, []int{1, 2, 2}, "allow it to be made anew"},
		"with consent":           {pinned(racks, 2, ""), racks.AllowRemake(), half, []int{1, 2, 2}, "[POST leases/berth-remake-* DELETE jobsets/train POST jobsets/train DELETE leases/berth-remake-*]"},
		"but never with claims":  {pinned(racks, 2, "volumeClaimPolicies: [{templates: [{metadata: {name: data}}]}]"), racks.AllowRemake(), half, []int{1, 2, 2}, "spec.volumeClaimPolicies: Forbidden"},
		"by other rules":         {pinned(racks, 1, ""), racks.BestEffort(), half, []int{1, 2}, "topologyKeys: Invalid"},
		"without its Jobs":       {asStored(jobSet(job("w", 2, 2, "", ""))), racks, half, []int{1, 2, 2}, "options.Related: Required"},
		"a manifest":             {jobSet(job("w", 1, 2, "", "")), racks, half, []int{1, 2}, "metadata.uid: Required"},
		"a LeaderWorkerSet":      {Sample("leaderworkerset"), racks, nil, []int{1, 2}, "only these can be suspended and moved"},
	} {
		before := tc.obj.DeepCopy()
		move, _, err := gang.Retry(tc.obj, tc.pods, cluster(tc.gpus, tc.pods...), Must(tc.builder.Build()), all)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(move.Groups[0].Domain, " ", move.Writes)
		}
		assert.Contains(t, strings.ReplaceAll(got, gang.RemakeLease("train"), "berth-remake-*"), tc.want, name)
		assert.Equal(t, before, tc.obj, name)
	}
}

func TestATypedJobIsSubmittedAsAnUnstructuredOneIs(t *testing.T) {
	next := func(obj runtime.Object) *batchv1.Job {
		turn := Must(gang.Next(gang.Submission{Object: obj, Colocation: shared}, nil, cluster([]int{2, 3}), noon))
		return Parse[batchv1.Job]("%s", turn.Writes[0].Body)
	}
	created := next(Sample("job"))
	assert.Equal(t, created, next(Parse[batchv1.Job]("%s", Must(Sample("job").MarshalJSON()))))
	assert.Equal(t, map[string]string{"rack": "b"}, created.Spec.Template.Spec.NodeSelector)
}

// TestJobsTakeTurnsWithoutALock lets each job decide from a view of the others that may be old, unless it is about to resume.
func TestJobsTakeTurnsWithoutALock(t *testing.T) {
	t.Parallel()
	for seed := range int64(Draws(40, 400)) {
		random := rand.New(rand.NewSource(seed))
		gpus := []int{2 + random.Intn(3), 2 + random.Intn(3), 4}
		stored, sizes := map[string]*unstructured.Unstructured{}, map[string]int{}
		names := []string{"j0", "j1", "j2", "j3", "j4", "j5"}
		for _, name := range names {
			sizes[name] = 1 + random.Intn(4)
		}
		views := []gang.Snapshot{cluster(gpus)}
		// decided has the turns whose writes are on their way.
		decided, running, used := map[string]gang.Turn{}, map[string]bool{}, map[any]int{}
		step := func(name string, now time.Time, lag int) {
			if turn, isDecided := decided[name]; isDecided {
				delete(decided, name)
				stored[name] = write(stored[name], turn.Writes[0])
				views = append(views, Must(views[len(views)-1].With(stored[name])))
				if turn.Resumes {
					running[name] = true
					used[template(stored[name], 0, "spec", "nodeSelector", "rack")] += sizes[name]
				}
				return
			}
			submission := gang.Submission{Object: named(name, jobSet(job("w", 1, sizes[name], "", ""))), Colocation: shared}
			if stored[name] != nil {
				submission.Object = stored[name]
			}
			turn := Must(gang.Next(submission, nil, views[max(len(views)-1-lag, 0)], now))
			if turn.Resumes {
				turn = Must(gang.Next(submission, nil, views[len(views)-1], now))
			}
			if len(turn.Writes) > 0 {
				decided[name] = turn
			}
		}
		for tick := range 60 {
			step(Pick(random, names...), noon.Add(time.Duration(tick)), random.Intn(5))
		}
		for tick := range 12 * len(names) {
			step(names[tick%len(names)], noon.Add(time.Second+time.Duration(tick)), 0)
		}
		require.Empty(t, decided, "seed %d: they do not come to rest", seed)
		most := 0
		for rack, room := range gpus {
			left := room - used[string(rune('a'+rack))]
			require.GreaterOrEqual(t, left, 0, "seed %d: a rack is given away twice", seed)
			most = max(most, left)
		}
		for _, name := range names {
			require.True(t, running[name] || sizes[name] > most, "seed %d: %s waits beside room for it", seed, name)
		}
	}
}
