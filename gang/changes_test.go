package gang_test

import (
	"fmt"
	"math/rand"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/sorted"
	. "github.com/berth/berth/internal/testkit"
)

func inOrder[T any](named map[string]T) (all []T) {
	for _, name := range sorted.Keys(named) {
		all = append(all, named[name])
	}
	return all
}

func TestChangesGiveWhatANewSnapshotGivesAndLeaveTheOldOne(t *testing.T) {
	random, allNodes, allPods := rand.New(rand.NewSource(1)), map[string]corev1.Node{}, map[string]corev1.Pod{}
	shared, exclusive := Must(racks.Build()), Must(racks.Exclusive().Build())
	rooms := func(s gang.Snapshot) string {
		return fmt.Sprint(Must(s.Rooms(shared, member("w", 1, 1, ""))), Must(s.Rooms(exclusive, shaped("x", 1, 1, 0, 1))),
			Must(s.Rooms(shared, member("p", 1, 1, "nodeSelector: {pool: a}"))))
	}
	current, earlier, seen := snapshot(nil), snapshot(nil), rooms(snapshot(nil))
	for step := range 4000 {
		host := random.Intn(12)
		name := fmt.Sprint("n", host)
		n := node(fmt.Sprintf("%s z/r%d %d", name, Pick(random, host, host, host, host, 0)/2, Pick(random, 40, 40, 30)),
			Pick(random, "", "", "", "spec: {unschedulable: true}", "status: {conditions: []}", "status: {allocatable: {example.com/fpga: 1}}"),
			Pick(random, "", "metadata: {labels: {pool: a}}", "metadata: {labels: {pool: b}}"))
		p := pod(Pick(random, name, name, name, ""), Pick(random, "{}", "{}", "{}", "{}", "{}", ownPod, "status: {phase: Succeeded}", Pick(random, "{}", "{}", "{}", "{}", otherJob, holdsRack)))
		p.Name = fmt.Sprint("p", random.Intn(60))
		switch draw := random.Intn(100); {
		case draw < 1:
			delete(allNodes, name)
			current = Must(current.Without(&n))
		case draw < 10:
			allNodes[name], current = n, Must(current.With(&n))
		case draw < 40:
			delete(allPods, p.Namespace+p.Name)
			current = Must(current.Without(&p))
		default:
			allPods[p.Namespace+p.Name], current = p, Must(current.With(&p))
		}
		require.Equal(t, rooms(snapshot(inOrder(allNodes), inOrder(allPods)...)), rooms(current), "step %d", step)
		require.Equal(t, seen, rooms(earlier), "step %d", step)
		if step%50 == 0 {
			earlier, seen = current, rooms(current)
		}
	}
}

func TestASnapshotAllocatesNothingForEachPod(t *testing.T) {
	hosts, pods := nodes("n1 z/a 8"), make([]corev1.Pod, 5000)
	for i := range pods {
		pods[i] = pod("n1", fmt.Sprintf("metadata: {name: p%d, labels: {app: m, team: t}}", i))
	}
	assert.Less(t, testing.AllocsPerRun(5, func() { snapshot(hosts, pods...) }), float64(len(pods)/25))
}

func TestAChargedGangOutlastsANewNode(t *testing.T) {
	s, colocation, added := snapshot(nodes("n1 z/a 8")), Must(racks.Build()), node("n0 z/b 2")
	charged := Must(s.Charge(Must(s.Fit(colocation, member("early", 1, 3, ""))), Must(s.Fit(colocation, member("late", 1, 5, "")))))
	assert.Equal(t, "[{zone=z,rack=a 3} {zone=z,rack=b 2}]", fmt.Sprint(Must(Must(charged.With(&added)).Rooms(colocation, member("w", 1, 1, "")))))
}

func TestAPodListedTwiceIsChargedOnce(t *testing.T) {
	twice := pod("n1", "metadata: {name: twice}")
	_, err := snapshot(nodes("n1 z/a 2"), twice, twice).Fit(Must(racks.Build()), member("w", 1, 1, ""))
	assert.NoError(t, err)
}

func TestHugePodsGiveBackWhatTheyTook(t *testing.T) {
	s, colocation, pods := snapshot(nodes("n1 z/a 2")), Must(racks.Build()), make([]runtime.Object, 4)
	for i := range pods {
		p := pod("n1", fmt.Sprintf("{metadata: {name: p%d}, spec: {containers: [{name: c, resources: {limits: {nvidia.com/gpu: 1Ei}}}]}}", i))
		pods[i] = &p
	}
	rooms := func(s gang.Snapshot) string { return fmt.Sprint(Must(s.Rooms(colocation, member("w", 1, 1, "")))) }
	assert.Equal(t, rooms(s), rooms(Must(Must(s.With(pods...)).Without(pods...))))
}

func TestAListMayBeAPlainObject(t *testing.T) {
	list := Object("{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Node, metadata: {name: n1, labels: {zone: z, rack: a}}}]}")
	assert.Len(t, Must(Must(snapshot(nil).With(list)).Rooms(Must(racks.Build()), member("w", 1, 1, ""))), 1)
}

func TestAStrangersWildAmountFillsItsNodeAndFailsNothing(t *testing.T) {
	typed := pod("n1", "{}")
	typed.Spec.Containers[0].Resources.Limits[gpu] = resource.MustParse("1e999999999")
	listed := Object("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {nodeName: n1, containers: [{resources: {requests: {cpu: '1e-300'}, limits: {nvidia.com/gpu: '1e102'}}}]}}")
	for _, stranger := range []runtime.Object{&typed, listed} {
		with, err := snapshot(nodes("n1 z/a 8", "n2 z/b 8")).With(stranger)
		require.NoError(t, err)
		domain := Must(with.Fit(Must(racks.Build()), member("w", 1, 1, ""))).Domain(0, 0)
		assert.Equal(t, "b", domain.Labels()["rack"])
	}
}

func TestWithRefusesWhatIsIncompleteOrWild(t *testing.T) {
	wild, wildNode, wildPod := resource.MustParse("1e999999999"), node("n2 z/a 1"), pod("n1", "{}")
	wildNode.Status.Allocatable["cpu"], wildPod.Spec.Containers[0].Resources.Limits["cpu"] = wild, wild
	for field, obj := range map[string]runtime.Object{
		"objects[0]":                         &metav1.Status{Code: 403},
		"objects[0].metadata.continue":       &corev1.PodList{ListMeta: metav1.ListMeta{Continue: "next"}},
		"objects[0].status.allocatable[cpu]": Object("{apiVersion: v1, kind: Node, metadata: {name: n2}, status: {allocatable: {cpu: '1e-999999999'}}}"),
		"objects[0].spec.limits[0].max[cpu]": &corev1.LimitRange{Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{Max: corev1.ResourceList{"cpu": wild}}}}},
		"nodes[0].status.allocatable[cpu]":   &wildNode,
	} {
		_, err := snapshot(nodes("n1 z/a 1")).With(obj)
		Invalid(t, err, field)
	}
	_, err := snapshot(nodes("n1 z/a 1")).Fit(Must(racks.Build()), gang.Member{Pods: member("w", 1, 1, "").Pods, Template: &corev1.PodTemplateSpec{Spec: wildPod.Spec}})
	Invalid(t, err, "members[0].spec.containers[0].resources.limits[cpu]")
	_, err = gang.Snapshot{}.With()
	Invalid(t, err, "snapshot")
}
