package gang_test

import (
	"maps"
	"math/rand"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
)

func TestMarkers(t *testing.T) {
	rack, kueue := Must(racks.Build()), gang.NewMarkers(gang.Kueue).Queue("q")
	lowLatency := metav1.LabelSelector{MatchLabels: map[string]string{"np-type": "low-latency"}}
	for name, tc := range map[string]struct {
		builder             gang.MarkersBuilder
		replicas            int
		metadata, scheduler string
		podGroup            string
	}{
		"ACK, low-latency pool": {gang.NewMarkers(gang.ACK).Colocate(Must(gang.Colocate(gang.ACKNodePool).Build())).NodeSelectors(lowLatency), 1, `
labels: {pod-group.scheduling.sigs.k8s.io/name: g, pod-group.scheduling.sigs.k8s.io/min-available: "3"}
annotations:
  alibabacloud.com/topology-aware-constraint: '{"name":"g","required":{"topologies":[{"key":"alibabacloud.com/nodepool-id"}],"nodeSelectors":[{"matchLabels":{"np-type":"low-latency"}}]}}'`, "", "null"},
		"coscheduling": {gang.NewMarkers(gang.Coscheduling).Timeout(time.Minute), 2, "{labels: {scheduling.x-k8s.io/pod-group: g}, annotations: {}}", "scheduler-plugins-scheduler",
			`{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: g, namespace: ml}, spec: {minMember: 6, scheduleTimeoutSeconds: 60, minResources: {cpu: "12", nvidia.com/gpu: "6"}}}`},
		"Volcano": {gang.NewMarkers(gang.Volcano).Queue("q").Colocate(rack), 2, "{labels: null, annotations: {scheduling.k8s.io/group-name: g}}", "volcano",
			`{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: g, namespace: ml}, spec: {minMember: 6, queue: q, minResources: {cpu: "12", nvidia.com/gpu: "6"}}}`},
		"Kueue":              {kueue.Colocate(rack), 1, "{labels: null, annotations: {kueue.x-k8s.io/podset-required-topology: rack}}", "", "null"},
		"Kueue, best effort": {kueue.Colocate(Must(racks.BestEffort().Build())), 1, "{labels: null, annotations: {kueue.x-k8s.io/podset-preferred-topology: rack}}", "", "null"},
		"Kueue, slices":      {kueue.Colocate(rack), 2, `{labels: null, annotations: {kueue.x-k8s.io/podset-slice-required-topology: rack, kueue.x-k8s.io/podset-slice-size: "3"}}`, "", "null"},
	} {
		t.Run(name, func(t *testing.T) {
			m, markers := shaped("w", tc.replicas, 3, 1, 2), Must(tc.builder.Build())
			podGroup, _, err := markers.Apply("g", m)
			require.NoError(t, err)
			Is(t, tc.podGroup, podGroup)

			// Another scheduler's markers are replaced whole.
			switched := shaped("w", tc.replicas, 3, 1, 2)
			for _, each := range []gang.Markers{Must(gang.NewMarkers(gang.Coscheduling).SchedulerName("mine").Build()), markers, markers} {
				_, _, err = each.Apply("g", switched)
				require.NoError(t, err)
			}
			assert.Equal(t, At(m.Template), At(switched.Template))

			maps.DeleteFunc(m.Template.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, "berth.") })
			Is(t, tc.metadata, map[string]any{"labels": m.Template.Labels, "annotations": m.Template.Annotations})
			assert.Equal(t, tc.scheduler, m.Template.Spec.SchedulerName)
			assert.Equal(t, name == "Volcano" || strings.HasPrefix(name, "ACK"), m.Template.Spec.Affinity != nil)
		})
	}
}

func TestMarkersRefuseWhatIsIgnoredOrDeadlocks(t *testing.T) {
	kueue := gang.NewMarkers(gang.Kueue).Queue("q")
	for field, builder := range map[string]gang.MarkersBuilder{
		"scheduler": gang.NewMarkers("yunikorn"), "queue": gang.NewMarkers(gang.Kueue), "timeout": gang.NewMarkers(gang.Volcano).Timeout(time.Second),
		"nodeSelectors": kueue.NodeSelectors(metav1.LabelSelector{}), "colocation": gang.NewMarkers(gang.ACK).NodeSelectors(metav1.LabelSelector{}),
		"colocation.exclusive": kueue.Colocate(Must(racks.Exclusive().Build())), "schedulerName": gang.NewMarkers(gang.ACK).SchedulerName("s"),
	} {
		_, err := builder.Build()
		Invalid(t, err, field)
	}
	for _, tc := range []struct {
		builder     gang.MarkersBuilder
		spec, field string
	}{
		{gang.NewMarkers(gang.Volcano).Colocate(Must(racks.ExclusiveByAnnotation().Build())), "", "colocation"},
		{gang.NewMarkers(gang.ACK).Colocate(Must(racks.Build())), "", "colocation"},
		{kueue.Colocate(Must(racks.WholeJobSet().Build())), "", "colocation"},
		{kueue.Colocate(Must(racks.BestEffort().Build())), "", "members[1].replicas"},
		{kueue.Colocate(Must(racks.Build())), "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}", "members[1].spec.affinity"},
		{gang.NewMarkers(gang.Volcano), "schedulerName: other", "members[1].spec.schedulerName"},
		{gang.NewMarkers(gang.Coscheduling), "priorityClassName: high", "members[1].spec.priorityClassName"},
	} {
		first := member("a", 1, 2, "")
		_, _, err := Must(tc.builder.Build()).Apply("g", first, member("b", 2, 2, tc.spec))
		Invalid(t, err, tc.field)
		assert.Equal(t, member("a", 1, 2, "").Template, first.Template)
	}
}

func TestGeneratedNamesAreLegalAndDistinct(t *testing.T) {
	random, markers, sources := rand.New(rand.NewSource(1)), Must(gang.NewMarkers(gang.Volcano).Build()), map[string]string{}
	for range 2000 {
		name := strings.Repeat("a", random.Intn(3)*random.Intn(40))
		for range 1 + random.Intn(4) {
			name += []string{"a", "A", "-", ".", "/", "é", "1"}[random.Intn(7)]
		}
		podGroup, _, err := markers.Apply(name, member("w", 1, 1, ""))
		require.NoError(t, err)
		require.Empty(t, validation.IsDNS1123Label(podGroup.GetName()), name)
		require.Contains(t, []string{"", name}, sources[podGroup.GetName()])
		sources[podGroup.GetName()] = name
	}
}
