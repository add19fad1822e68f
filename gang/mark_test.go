package gang_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
)

// stages has a replicated job of one pod, and one of two Jobs that waits for it. The texts add to the JobSet's metadata, the second Job's spec, and both pods' annotations.
func stages(metadata, spec, first, second string) *unstructured.Unstructured {
	const pod = "template: {metadata: {annotations: {%s}}, spec: {containers: [{name: c, resources: {limits: {nvidia.com/gpu: 3}}}]}}"
	return Object(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: distil, namespace: lab, %s}, spec: {replicatedJobs: [
  {name: fetch, template: {spec: {%s}}},
  {name: fold, replicas: 2, dependsOn: [{name: fetch, status: Ready}], template: {spec: {parallelism: 3, completions: 3, %s, %s}}}]}}`,
		metadata, fmt.Sprintf(pod, first), fmt.Sprintf(pod, second), spec)
}

func TestVolcanosPodGroups(t *testing.T) {
	const queue = "scheduling.volcano.sh/queue-name: "
	obj, volcano := stages("annotations: {"+queue+"outer}", "", queue+"inner", ""), gang.NewMarkers(gang.Volcano)
	podGroups, findings, err := gang.Mark(obj, Must(volcano.Build()), berth.Options{})
	require.NoError(t, err)
	assert.Empty(t, findings)
	Is(t, `[{minMember: 1, queue: inner, minResources: {nvidia.com/gpu: "3"}}, {minMember: 6, queue: outer}]`, []any{podGroups[0].Object["spec"], podGroups[1].Object["spec"]})
	Is(t, "jobset.sigs.k8s.io/jobset-name: distil", podGroups[1].GetLabels())

	_, err = gang.Adopt(obj, podGroups...)
	Invalid(t, err, "metadata.uid")
	obj.SetUID("u1")
	writes := Must(gang.Adopt(obj, podGroups...))
	assert.Equal(t, "/apis/scheduling.volcano.sh/v1beta1/namespaces/lab/podgroups/"+podGroups[1].GetName(), writes[1].Path())
	Is(t, "[{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, name: distil, uid: u1}]", Patched(podGroups[1], writes[1].Body).GetOwnerReferences())

	podGroups, findings, _ = gang.Mark(stages("", "", queue+"inner", ""), Must(volcano.Queue("given").Build()), berth.Options{})
	assert.Equal(t, [2]any{"given", gang.CodeMarkerCaveat}, [2]any{At(podGroups[0], "spec", "queue"), findings[0].Code})
}

func TestWhatKueueWouldRefuseOrMisplace(t *testing.T) {
	const (
		kueue         = "kueue.x-k8s.io/"
		first, second = "spec.replicatedJobs[0].template.spec.", "spec.replicatedJobs[1].template.spec."
		annotation    = "template.metadata.annotations[" + kueue
		named, layers = kueue + "podset-group-name: pair", kueue + `podset-slice-required-topology-constraints: '[{"topology": "rack", "size": 3}]'`
	)
	plain := gang.NewMarkers(gang.Kueue).Queue("q")
	for _, tc := range []struct {
		obj     *unstructured.Unstructured
		markers gang.MarkersBuilder
		field   string
	}{
		{stages("", "completionMode: NonIndexed", "", ""), plain.Colocate(inRacks), second + "completionMode"},
		{stages("", "", "", named), plain.Colocate(inRacks), second + annotation + "podset-group-name]"},
		{stages("", "", named, ""), plain.Colocate(inRacks), first + annotation + "podset-group-name]"},
		{stages("", "", "", kueue+"podset-slice-size: '7', "+kueue+"podset-slice-required-topology: rack"), plain, second + annotation + "podset-slice-size]"},
		{stages("", "", "", layers), plain, second + annotation + "podset-slice-required-topology-constraints]"},
		{stages("labels: {"+kueue+"max-exec-time-seconds: 1h}", "", "", ""), plain, "metadata.labels[" + kueue + "max-exec-time-seconds]"},
		{Sample("job", "namespace: ml", "annotations: {"+kueue+"job-min-parallelism: '1'}"), plain, "metadata.annotations[" + kueue + "job-min-parallelism]"},
		{Sample("leaderworkerset", "namespace: ml", "uid: u"), plain, "metadata.labels[" + kueue + "queue-name]"},
	} {
		before := tc.obj.DeepCopy()
		_, _, err := gang.Mark(tc.obj, Must(tc.markers.Build()), berth.Options{Cluster: berth.Cluster{Kueue: berth.Version{Minor: 17}}})
		Invalid(t, err, tc.field)
		assert.Equal(t, before, tc.obj)
	}
	_, findings, _ := gang.Mark(stages("", "", "", layers), Must(plain.Build()), berth.Options{})
	assert.Equal(t, []berth.Code{gang.CodeMarkerCaveat}, Codes(findings))
	split := stages("", "completionMode: NonIndexed", "", "")
	_, _, err := gang.Mark(split, Must(plain.Colocate(Must(racks.AllowSplit().Build())).Build()), berth.Options{})
	require.NoError(t, err)
	assert.Len(t, At(split, "spec", "replicatedJobs"), 3)
}
