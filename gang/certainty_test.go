package gang_test

import (
	"errors"
	"fmt"
	"math/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/check"
	. "github.com/berth/berth/internal/testkit"
)

func TestAnAnswerIsAsCertainAsItSays(t *testing.T) {
	const (
		fits, refused = "fits", "this is certain"
		deviceTaint   = "spec: {taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]}"
		sandboxTaint  = "spec: {taints: [{key: sandbox, effect: NoSchedule}]}"
		sandbox       = "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kata}, "
		urgent        = "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 70, "
		limits        = "{apiVersion: v1, kind: LimitRange, spec: {limits: [{type: Container, default: {memory: 40Gi}}]}, metadata: {name: l, namespace: "
		resizing      = "spec: {containers: [{name: c, resources: {requests: {cpu: %d}}}]}\nstatus: {containerStatuses: [{name: c, resources: {requests: {cpu: %d}}}], conditions: [%s]}"
	)
	nominated := func(priority int) string {
		return fmt.Sprintf("spec: {priority: %d}\nstatus: {nominatedNodeName: n1}", priority)
	}
	for name, tc := range map[string]struct{ node, pod, given, plugin, spec, want string }{
		"a device's taint":        {node: deviceTaint, want: "ExtendedResourceToleration"},
		"with the plugin":         {node: deviceTaint, plugin: "on", want: fits},
		"without it":              {node: deviceTaint, plugin: "off", want: refused},
		"where it would not help": {node: deviceTaint, pod: "{}", want: refused},
		"an unknown RuntimeClass": {node: sandboxTaint, spec: "runtimeClassName: kata", want: "RuntimeClass"},
		"its tolerations":         {node: sandboxTaint, spec: "runtimeClassName: kata", given: sandbox + "scheduling: {tolerations: [{key: sandbox, operator: Exists}]}}", want: fits},
		"its overhead":            {spec: "runtimeClassName: kata", given: sandbox + "overhead: {podFixed: {cpu: 5}}}", want: refused},
		"its node selector":       {spec: "runtimeClassName: kata", given: sandbox + "scheduling: {nodeSelector: {a: b}}}", want: refused},
		"another RuntimeClass":    {spec: "runtimeClassName: runc", given: sandbox + "}", want: "members[0].spec.runtimeClassName"},
		"a LimitRange":            {given: limits + "ml}}", want: refused},
		"another namespace's":     {given: limits + "web}}", want: fits},
		"a lower nominated pod":   {pod: nominated(-3), want: fits},
		"an equal one":            {pod: nominated(0), want: refused},
		"an unknown priority":     {pod: nominated(50), spec: "priorityClassName: urgent", want: "their priority"},
		"a known one":             {pod: nominated(50), spec: "priorityClassName: urgent", given: urgent + "}", want: fits},
		"a default one":           {pod: nominated(50), given: urgent + "globalDefault: true}", want: fits},
		"too low a one":           {pod: nominated(90), spec: "priorityClassName: urgent", given: urgent + "}", want: refused},
		"preemption":              {pod: "{}", spec: "priorityClassName: urgent", given: urgent + "}", want: "their priority"},
		"no preemption":           {pod: "{}", spec: "priorityClassName: urgent", given: urgent + "preemptionPolicy: Never}", want: refused},
		"a terminating pod":       {pod: "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}", want: "terminating"},
		"a pod that is shrinking": {pod: fmt.Sprintf(resizing, 1, 7, ""), spec: "overhead: {cpu: 1}", want: refused},
		"one that waits to grow":  {pod: fmt.Sprintf(resizing, 7, 1, "{type: PodResizePending, reason: Deferred}"), spec: "overhead: {cpu: 1}", want: refused},
		"one that can never grow": {pod: fmt.Sprintf(resizing, 70, 1, "{type: PodResizePending, reason: Infeasible}"), spec: "overhead: {cpu: 1}", want: fits},
	} {
		t.Run(name, func(t *testing.T) {
			s := snapshot([]corev1.Node{node("n1 z/a 2", tc.node)})
			if other := pod("n1", tc.pod); tc.pod != "" {
				if other.Status.NominatedNodeName != "" {
					other.Spec.NodeName = ""
				}
				s = Must(s.With(&other))
			}
			if tc.given != "" {
				s = Must(s.With(Object("%s", tc.given)))
			}
			if tc.plugin != "" {
				s = s.ExtendedResourceToleration(tc.plugin == "on")
			}
			m := member("w", 1, 2, tc.spec)
			m.Template.Spec.Containers[0].Name = "c"
			fit, err := s.Fit(Must(racks.Build()), m)
			if tc.want == fits {
				require.NoError(t, err)
				assert.Empty(t, Must(fit.Pin(m.Template, 0)))
				assert.Equal(t, !strings.Contains(tc.given, "LimitRange"), len(fit.Doubts()) > 0)
				assert.Nil(t, m.Template.Spec.Tolerations, "admission's changes are not written")
			} else if assert.ErrorContains(t, err, tc.want); errors.As(err, new(*gang.NoFitError)) {
				assert.Equal(t, tc.want != refused, strings.HasSuffix(err.Error(), "not certain"))
			}
		})
	}
}

func TestOnlyDevicesThatAreCountedGetAPin(t *testing.T) {
	room := snapshot(nodes("n1 z/a 1", "n2 z/b 2"))
	beside := member("w", 1, 2, "resourceClaims: [{name: channel}]")
	fit := Must(room.Fit(inRacks, beside))
	assert.Equal(t, []berth.Code{gang.CodeNotModelled}, Codes(Must(fit.Pin(beside.Template, 0))))
	assert.Equal(t, "b", beside.Template.Spec.NodeSelector["rack"])

	alone := shaped("w", 2, 1, 0, 1)
	alone.Template.Spec.ResourceClaims = beside.Template.Spec.ResourceClaims
	before := alone.Template.DeepCopy()
	fit = Must(room.Fit(inRacks, alone))
	assert.Equal(t, []berth.Code{gang.CodeNotModelled, gang.CodeNotPinned}, Codes(Must(fit.Pin(alone.Template, 0))))
	assert.Equal(t, before, alone.Template)
	assert.Equal(t, "[/ /]", where(fit, alone))
}

func TestALeaderAndItsWorkersAreNeverPinnedApart(t *testing.T) {
	const nearLeader = `affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
  {topologyKey: rack, labelSelector: {matchLabels: {jobset.sigs.k8s.io/replicatedjob-name: leader}}}]}}`
	random, pinned := rand.New(rand.NewSource(1)), map[bool]int{}
	for range 1500 {
		var all []corev1.Node
		for i := range 6 {
			all = append(all, node(fmt.Sprintf("n%d z%d/r%d %d", i, i/4, i/2, random.Intn(4))))
		}
		size, builder := 1+random.Intn(5), Pick(random, racks, racks.Exclusive(), racks.Within("zone"), racks.BestEffort())
		members := []gang.Member{shaped("leader", 1, 1, random.Intn(2), 1), member("workers", 1, size, "")}
		switch random.Intn(3) {
		case 0:
			members[1] = member("workers", 1, size, nearLeader)
		case 1:
			for _, m := range members {
				m.Template.Annotations = map[string]string{"kueue.x-k8s.io/podset-group-name": "both"}
			}
		default:
			builder, members[0].Pods, members[1].Pods = racks, Must(gang.Labelled("gang", "g").Build()), Must(gang.Labelled("gang", "g").Size(size).Build())
		}
		fit, err := snapshot(all).Fit(Must(builder.Build()), members...)
		if err != nil {
			continue
		}
		findings := append(Must(fit.Pin(members[0].Template, 0)), Must(fit.Pin(members[1].Template, 1))...)
		require.Equal(t, fit.Domain(0, 0), fit.Domain(1, 0))
		require.Equal(t, members[0].Template.Spec.NodeSelector, members[1].Template.Spec.NodeSelector)
		if members[1].Template.Spec.Affinity != nil && members[1].Template.Spec.Affinity.PodAffinity != nil {
			require.Nil(t, check.NodeTerms(members[1].Template.Spec.Affinity))
		}
		pinned[!findings.Has(gang.CodeNotPinned)]++
	}
	assert.Greater(t, min(pinned[true], pinned[false]), 100)
}
