package gang_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
)

// storage returns the claim "data", bound to a disk with an access mode and further fields.
func storage(mode, spec string) []runtime.Object {
	return []runtime.Object{
		Object("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: ml}, spec: {volumeName: v, accessModes: [%s]}, status: {phase: Bound}}", mode),
		Object("{apiVersion: v1, kind: PersistentVolume, metadata: {name: v}, spec: {accessModes: [%s], csi: {driver: disk}, %s}}", mode, spec),
		Object("{apiVersion: storage.k8s.io/v1, kind: CSIDriverList, items: []}"),
	}
}

func TestAPinGoesByVolumesPortsAndOtherPods(t *testing.T) {
	const (
		mounts    = onGPU + ", volumes: [{name: d, persistentVolumeClaim: {claimName: data}}]"
		inRackB   = "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: [b]}]}]}}"
		onHost    = "containers: [{name: c, ports: [{containerPort: 80, hostPort: 80}], resources: {limits: {nvidia.com/gpu: 1}}}]"
		nearCache = onGPU + ", affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack, labelSelector: {matchLabels: {app: cache}}, %s}]}}"
	)
	cache := Object("{apiVersion: v1, kind: Pod, metadata: {name: cache, namespace: web, labels: {app: cache}}, spec: {nodeName: b0, containers: [{ports: [{hostPort: 81}]}]}}")
	team := Object("{apiVersion: v1, kind: Namespace, metadata: {name: web, labels: {team: a}}}")
	for name, tc := range map[string]struct {
		pod   string
		given []runtime.Object
		// want is a rack, or else the reason for the refusal.
		want    string
		doubted bool
	}{
		"nothing":                     {pod: onGPU, want: "a"},
		"a shared claim":              {pod: mounts, given: storage("ReadOnlyMany", ""), want: "a"},
		"a volume of one rack":        {pod: mounts, given: storage("ReadOnlyMany", inRackB), want: "b"},
		"a volume of one node":        {pod: mounts, given: storage("ReadWriteOnce", ""), want: "a", doubted: true},
		"a volume of one pod":         {pod: mounts, given: storage("ReadWriteOncePod", ""), want: "the claim data is ReadWriteOncePod"},
		"a claim that was not given":  {pod: mounts, want: "a", doubted: true},
		"a claim that does not exist": {pod: mounts, given: []runtime.Object{Object("{apiVersion: v1, kind: PersistentVolumeClaimList, items: []}")}, want: "the claim data does not exist"},
		"a host port":                 {pod: onHost, given: []runtime.Object{cache}, want: "b"},
		"one that is taken":           {pod: "hostNetwork: true, containers: [{name: c, ports: [{containerPort: 81}]}]", given: []runtime.Object{cache}, want: "no host port 81/TCP is free"},
		"affinity to a pod":           {pod: fmt.Sprintf(nearCache, "namespaces: [web]"), given: []runtime.Object{cache}, want: "b"},
		"by a namespace's label":      {pod: fmt.Sprintf(nearCache, "namespaceSelector: {matchLabels: {team: a}}"), given: []runtime.Object{cache, team}, want: "b"},
		"which was not given":         {pod: fmt.Sprintf(nearCache, "namespaceSelector: {matchLabels: {team: a}}"), given: []runtime.Object{cache}, want: "b", doubted: true},
		"a field of a later release":  {pod: onGPU + ", podsPerSocket: 1", want: "a", doubted: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := Must(snapshot(nodes("a0 z/a 2", "b0 z/b 2", "b1 z/b 2")).With(tc.given...))
			colocation := inRacks
			if strings.Contains(tc.pod, "podAffinity") {
				colocation = Must(racks.BestEffort().Build()) // A required one could not stand beside that term.
			}
			pinning, findings, err := gang.Pin(training("", "", jobs("w", 1, 2, tc.pod)), s, colocation, berth.Options{})
			if isRack := len(tc.want) == 1; !isRack {
				assert.ErrorContains(t, err, tc.want)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, []string{"zone=z,rack=" + tc.want}, domains(pinning))
			assert.Equal(t, tc.doubted, findings.Has(gang.CodeNotModelled), findings)
		})
	}
}

func TestATolerationMayCompareNumbers(t *testing.T) {
	s := snapshot(append(nodes(), node("n z/a 1", "spec: {taints: [{key: sla, value: '950', effect: NoSchedule}]}")))
	for toleration, fits := range map[string]bool{"Gt, value: '900'": true, "Gt, value: '950'": false, "Lt, value: '990'": true, "Lt, value: many": false} {
		_, err := s.Fit(Must(racks.Build()), member("w", 1, 1, "tolerations: [{key: sla, operator: "+toleration+"}]"))
		assert.Equal(t, fits, err == nil, toleration)
	}
}

func TestADeviceThatNoNodeListsLeavesARefusalUncertain(t *testing.T) {
	var noFit *gang.NoFitError
	_, err := snapshot(nodes("n z/a 0"), pod("n", "{}")).Fit(Must(racks.Build()), member("w", 1, 1, ""))
	require.ErrorAs(t, err, &noFit)
	assert.False(t, noFit.Certain)
}
