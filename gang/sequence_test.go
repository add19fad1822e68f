package gang_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/record"
	. "github.com/berth/berth/internal/testkit"
)

func after(name string) string { return "dependsOn: [{name: " + name + ", status: Complete}]" }

func withoutGPU(job string) string { return strings.Replace(job, "nvidia.com/gpu", "cpu", 1) }

func TestRemainingHoldsEveryStage(t *testing.T) {
	snapshot := cluster([]int{4, 4})
	for _, want := range []string{"a", "b", ""} {
		obj := jobSet(job("w", 1, 4, "", ""), job("again", 1, 4, after("w"), ""), withoutGPU(job("post", 1, 5, after("again"), "")))
		obj.SetName("set" + want)
		pinning, _, err := gang.Pin(obj, snapshot, shared, all)
		if want == "" {
			assert.ErrorContains(t, err, "no fit: w ")
			break
		}
		require.NoError(t, err)
		assert.Equal(t, "rack="+want, pinning.Groups[0].Domain.String())
		snapshot = pinning.Remaining
	}
}

func TestSummedStagesAreNotCertain(t *testing.T) {
	pre, w := job("pre", 1, 4, "", ""), job("w", 1, 4, after("pre"), "")
	for name, tc := range map[string]struct {
		jobs    []string
		builder gang.ColocationBuilder
		certain bool
	}{
		"beside another job": {[]string{pre, w, withoutGPU(job("board", 1, 1, "", ""))}, racks, false},
		"whole":              {[]string{pre, w}, racks.WholeJobSet(), false},
		"too large alone":    {[]string{pre, job("w", 1, 5, after("pre"), "")}, racks.WholeJobSet(), true},
		"really at once":     {[]string{pre, job("w", 1, 4, "", "")}, racks, true},
	} {
		_, _, err := gang.Pin(jobSet(tc.jobs...), cluster([]int{4}), Must(tc.builder.Build()), all)
		var noFit *gang.NoFitError
		require.ErrorAs(t, err, &noFit, name)
		assert.Equal(t, tc.certain, noFit.Certain, name)
	}
}

func TestDependsOnMustNameAnEarlierJob(t *testing.T) {
	for _, name := range []string{"missing", "w", "later"} {
		_, err := gang.Apply(jobSet(job("w", 1, 1, after(name), ""), job("later", 1, 1, "", "")), shared, all)
		Invalid(t, err, "spec.replicatedJobs[0].dependsOn[0].name")
	}
}

func TestPartsMarkedApartHaveTheirOwnNames(t *testing.T) {
	obj, volcano := jobSet(job("a", 1, 4, "", ""), job("b", 1, 2, "", "")), Must(gang.NewMarkers(gang.Volcano).Build())
	names := map[string]bool{}
	for _, name := range []string{"a", "b"} {
		podGroups, _, err := gang.Mark(obj, volcano, berth.Options{Roles: []string{name}})
		require.NoError(t, err)
		names[podGroups[0].GetName()] = true
	}
	assert.Len(t, names, 2)
}

func TestOnlyOurQueueLabelGoes(t *testing.T) {
	kueue, volcano := Must(gang.NewMarkers(gang.Kueue).Queue("q").Build()), Must(gang.NewMarkers(gang.Volcano).Build())
	for _, metadata := range []string{"", "labels: {kueue.x-k8s.io/queue-name: q}"} {
		text := manifest(metadata, "", job("w", 1, 2, "", ""))
		obj, direct := Object("%s", text), Object("%s", text)
		for _, markers := range []gang.Markers{kueue, kueue, volcano} {
			_, _, err := gang.Mark(obj, markers, all)
			require.NoError(t, err)
		}
		_, _, err := gang.Mark(direct, volcano, all)
		require.NoError(t, err)
		assert.Equal(t, direct, obj)
		assert.Equal(t, metadata != "", len(obj.GetLabels()) > 0)
	}
}

func TestOneNodeByAnnotationAndOnePodPerNode(t *testing.T) {
	const onHost = "annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: kubernetes.io/hostname}"
	apart := Must(racks.OnePodPerNode().Build())
	_, err := gang.Apply(Object("%s", manifest(onHost, "", job("w", 1, 2, "", ""))), apart, all)
	Invalid(t, err, atOwn)
	_, err = gang.Apply(Object("%s", manifest(onHost, "", job("w", 2, 1, "", ""))), apart, all)
	assert.NoError(t, err)
}

func TestAPinKeepsItsColocation(t *testing.T) {
	const atPin = "spec.replicatedJobs[0].template.spec.template.metadata.annotations[" + record.Pin + "]"
	for _, builder := range []gang.ColocationBuilder{racks.Exclusive(), racks.ExclusiveByAnnotation()} {
		obj, colocation := jobSet(job("w", 2, 2, "", "")), Must(builder.Build())
		_, _, err := gang.Pin(obj, cluster([]int{2, 2}), colocation, all)
		require.NoError(t, err)
		pinned := obj.DeepCopy()
		Must(gang.Apply(obj, colocation, all))
		for _, other := range []gang.ColocationBuilder{racks, gang.Colocate(corev1.LabelHostname)} {
			_, err = gang.Apply(obj, Must(other.Build()), all)
			Invalid(t, err, atPin)
		}
		_, _, err = gang.Mark(obj, Must(gang.NewMarkers(gang.ACK).Colocate(Must(racks.Exclusive().AllowSplit().Build())).Build()), berth.Options{})
		Invalid(t, err, atPin)
		assert.Equal(t, pinned, obj)
	}
}
