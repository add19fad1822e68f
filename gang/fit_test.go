package gang_test

import (
	"cmp"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	. "github.com/berth/berth/internal/testkit"
)

const (
	otherJob  = "metadata: {labels: {jobset.sigs.k8s.io/jobset-name: other, jobset.sigs.k8s.io/job-key: k}}\n"
	ownPod    = "metadata: {namespace: ml, labels: {jobset.sigs.k8s.io/jobset-name: train, jobset.sigs.k8s.io/replicatedjob-name: w, jobset.sigs.k8s.io/job-key: k}}\n"
	holdsRack = otherJob + `spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack, namespaceSelector: {},
  labelSelector: {matchExpressions: [{key: jobset.sigs.k8s.io/job-key, operator: Exists}, {key: jobset.sigs.k8s.io/job-key, operator: NotIn, values: [k]}]}}]}}}`
)

func nodeAffinity(terms string) string {
	return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + terms + "]}}}"
}

func TestRoomOnOneNode(t *testing.T) {
	const tainted = "spec: {taints: [{key: gpu, value: a, effect: NoSchedule}]}"
	for name, tc := range map[string]struct {
		node, pod, spec string
		room            int
		ruledOut        string
	}{
		"plain":                {room: 4},
		"another pod":          {pod: "{}", room: 3},
		"a terminating pod":    {pod: "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}", room: 3},
		"a finished pod":       {pod: "status: {phase: Failed}", room: 4},
		"pod slots":            {node: "status: {allocatable: {pods: 3}}", pod: "{}", room: 2},
		"no pod slot":          {node: "status: {allocatable: {pods: 1}}", pod: "{}", ruledOut: "no free pod slot"},
		"over-committed":       {pod: "spec: {containers: [{resources: {requests: {nvidia.com/gpu: 9}}}]}", ruledOut: "no nvidia.com/gpu is free"},
		"over on what we skip": {pod: "spec: {containers: [{resources: {requests: {memory: 1Ti}}}]}", room: 4},
		"init container":       {spec: "initContainers: [{resources: {requests: {cpu: 3}}}]", room: 2},
		"native sidecar":       {spec: "initContainers: [{restartPolicy: Always, resources: {limits: {nvidia.com/gpu: 1}}}]", room: 2},
		"overhead":             {spec: "overhead: {memory: 33Gi}", room: 1},
		"a huge request":       {spec: "overhead: {memory: 7Ei}", ruledOut: "too little memory is free"},
		"a resource none has":  {spec: "overhead: {example.com/fpga: 1}", ruledOut: "no example.com/fpga is free"},
		"taint":                {node: tainted, ruledOut: "untolerated taint gpu=a:NoSchedule"},
		"tolerated":            {node: tainted, spec: "tolerations: [{key: gpu, value: a}]", room: 4},
		"all tolerated":        {node: tainted, spec: "tolerations: [{operator: Exists}]", room: 4},
		"another value":        {node: tainted, spec: "tolerations: [{key: gpu, value: b}]", ruledOut: "untolerated taint gpu=a:NoSchedule"},
		"another effect":       {node: tainted, spec: "tolerations: [{key: gpu, operator: Exists, effect: NoExecute}]", ruledOut: "untolerated taint gpu=a:NoSchedule"},
		"soft taint":           {node: "spec: {taints: [{key: gpu, effect: PreferNoSchedule}]}", room: 4},
		"cordoned":             {node: "spec: {unschedulable: true}", ruledOut: "cordoned"},
		"unready":              {node: "status: {conditions: [{type: Ready, status: Unknown}]}", ruledOut: "not ready"},
		"node selector":        {spec: "nodeSelector: {disk: ssd}", ruledOut: "outside the nodeSelector"},
		"second affinity term": {node: "metadata: {labels: {gen: '5'}}", spec: nodeAffinity("{matchExpressions: [{key: gen, operator: DoesNotExist}]}, {matchExpressions: [{key: gen, operator: Gt, values: ['4']}]}"), room: 4},
		"affinity on a field":  {spec: nodeAffinity("{matchFields: [{key: metadata.name, operator: NotIn, values: [n1]}]}, {}"), ruledOut: "outside the required node affinity"},
		"a shared Job":         {pod: otherJob, room: 3},
		"an exclusive Job":     {pod: holdsRack, ruledOut: "in a domain that another Job has to itself"},
		"JobSet's annotation":  {pod: "metadata: {annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}}", ruledOut: "in a domain that another Job has to itself"},
		"the gang's own pod":   {pod: ownPod, room: 4},
	} {
		t.Run(name, func(t *testing.T) {
			var pods []corev1.Pod
			if tc.pod != "" {
				pods = append(pods, pod("n1", tc.pod))
			}
			_, err := snapshot([]corev1.Node{node("n1 z/a 4", tc.node)}, pods...).Fit(Must(racks.Build()), member("w", 1, 5, tc.spec))
			var noFit *gang.NoFitError
			require.ErrorAs(t, err, &noFit)
			assert.Equal(t, tc.room, cmp.Or(noFit.Best, &gang.Room{}).Pods)
			assert.True(t, noFit.Certain)
			if tc.room == 0 {
				assert.Equal(t, []gang.RuledOut{{Message: tc.ruledOut, Nodes: 1}}, noFit.RuledOut)
			}
		})
	}
}

func TestChoiceOfDomain(t *testing.T) {
	three := nodes("a1 x/a 1", "b1 x/b 6", "c1 y/c 2")
	namesakes := nodes("x1 x/r 2", "y1 y/r 2")
	w := func(replicas, size int) []gang.Member { return []gang.Member{member("w", replicas, size, "")} }
	noisy := metav1.LabelSelector{MatchLabels: map[string]string{"kind": "noisy"}}
	for name, tc := range map[string]struct {
		snapshot   gang.Snapshot
		colocation gang.ColocationBuilder
		members    []gang.Member
		want       string
	}{
		"the tightest":              {snapshot(three), racks, w(1, 2), "[y/c]"},
		"replicas together":         {snapshot(three), racks, w(2, 2), "[x/b x/b]"},
		"replicas never share room": {snapshot(three), racks, w(4, 2), "[x/b x/b x/b y/c]"},
		"exclusive":                 {snapshot(three), racks.Exclusive(), w(2, 2), "[x/b y/c]"},
		"exclusive of a plain Job":  {snapshot(three, pod("c1", otherJob)), racks.Exclusive(), w(1, 1), "[x/a]"},
		"exclusive of a selector":   {snapshot(three, pod("b1", otherJob), pod("c1", "metadata: {labels: {kind: noisy}}\nspec: {containers: []}")), racks.ExclusiveAgainst(noisy, &metav1.LabelSelector{}), w(1, 2), "[x/b]"},
		"exclusive at the zone":     {snapshot(three), racks.Within("zone").ExclusiveAt("zone"), w(2, 1), "[x/a y/c]"},
		"exclusive at best effort":  {snapshot(three), racks.Exclusive().BestEffort(), w(2, 3), "[x/b x/b]"},
		"a hierarchy climbs":        {snapshot(three), racks.Within("zone"), w(1, 7), "[x/]"},
		"the most compact zone":     {snapshot(nodes("a x/a 2", "b x/b 2", "c x/c 2", "d y/d 5", "e y/e 4")), racks.Within("zone"), w(1, 6), "[y/]"},
		"best effort climbs":        {snapshot(three), racks.BestEffort(), w(1, 7), "[x/]"},
		"best effort, to the top":   {snapshot(three), racks.BestEffort(), w(1, 9), "[/]"},
		"whole JobSet":              {snapshot(three), racks.WholeJobSet(), append(w(2, 1), member("d", 1, 1, "")), "[x/b x/b x/b]"},
		"one pod a node":            {snapshot(nodes("a1 x/a 8", "b1 x/b 9", "b2 x/b 9")), racks.OnePodPerNode(), w(1, 2), "[x/b]"},
		"a running gang stays":      {snapshot(three, pod("b1", ownPod)), racks, w(1, 2), "[x/b]"},
		"a failed domain":           {snapshot(three).Avoiding(gang.NewDomain(map[string]string{"rack": "c"})), racks, w(1, 2), "[x/b]"},
		"greedy would fail":         {snapshot(nodes("a x/a 6", "b x/b 4")), racks, []gang.Member{member("p", 2, 3, ""), member("q", 2, 2, "")}, "[x/a x/a x/b x/b]"},
		"namesakes are two racks":   {snapshot(namesakes), racks, w(1, 3), "the best domain, zone=x,rack=r, has room for 2"},
		"but one to anti-affinity":  {snapshot(namesakes), racks.Exclusive(), w(2, 2), "there is room for 1 of those Jobs"},
		"four halves":               {snapshot(nodes("a x/a 1", "b x/a 1", "c x/a 1", "d x/a 1")), racks, w(4, 2), "4 times, and there is room for 2 of those Jobs"},
		"one of two is tainted":     {snapshot(append(nodes("a x/a 1"), node("b x/a 1", "spec: {taints: [{key: held, effect: NoSchedule}]}"))), racks, w(1, 2), "1 node: untolerated taint held:NoSchedule"},
		"GPUs do not pool":          {snapshot(nodes("a x/a 4", "b x/a 4")), racks, []gang.Member{shaped("w", 1, 1, 8, 0)}, "together; 2 nodes: too little nvidia.com/gpu is free; it would not fit on an empty cluster"},
		"no such label":             {Must(gang.NewSnapshot(three, nil, "row")), gang.Colocate("row"), w(1, 1), "3 nodes: no label row"},
		"no nodes":                  {snapshot(nil), racks.BestEffort(), w(1, 1), "waiting cannot help"},
	} {
		t.Run(name, func(t *testing.T) {
			fit, err := tc.snapshot.Fit(Must(tc.colocation.Build()), tc.members...)
			if err != nil {
				assert.ErrorContains(t, err, tc.want)
			} else {
				assert.Equal(t, tc.want, where(fit, tc.members...))
			}
		})
	}
}

func TestHardPackingIsNotCalledCertain(t *testing.T) {
	var all []corev1.Node
	var members []gang.Member
	// Even sizes never fill an odd rack, so one Job is left over, which only trying everything shows.
	for i := range 14 {
		all = append(all, node(fmt.Sprintf("n%d x/r%[1]d %d", i, 41+2*i)))
	}
	for i := range 34 {
		members = append(members, member(fmt.Sprint("j", i), 1, 6+2*(i%17), ""))
	}
	_, err := snapshot(all).Fit(Must(racks.Build()), members...)
	assert.ErrorContains(t, err, "not every way was tried, so this is not certain")
}

func TestPin(t *testing.T) {
	const ssd = "{matchExpressions: [{key: disk, operator: NotIn, values: [hdd]}"
	cannotMove := []berth.Code{gang.CodeCannotMove}
	for name, tc := range map[string]struct {
		nodes      []corev1.Node
		colocation gang.ColocationBuilder
		members    []gang.Member
		selector   string
		terms      string
		codes      []berth.Code
	}{
		"one domain, with its ancestors": {nodes("a x/a 2"), racks, []gang.Member{member("w", 1, 2, "")}, "{rack: a, zone: x}", "null", nil},
		"the fewest racks": {nodes("a x/a 1", "b x/b 4", "c x/c 3", "d x/d 2"), racks.Within("zone"), []gang.Member{member("w", 1, 6, nodeAffinity(ssd+"]}"))},
			"{zone: x}", "[" + ssd + "]}]", nil},
		"exclusive racks": {nodes("a x/a 1", "b x/b 4", "c x/c 3", "d x/d 2"), racks.Within("zone").Exclusive(), []gang.Member{member("w", 1, 6, nodeAffinity(ssd+"]}")), member("v", 1, 1, "")},
			"{zone: x}", "[" + ssd + ", {key: rack, operator: In, values: [b, d]}]}]", cannotMove},
		"a rack for each Job": {nodes("a x/a 2", "b x/b 3", "c x/c 1"), racks, []gang.Member{member("w", 2, 2, "")},
			"{zone: x}", "[{matchExpressions: [{key: rack, operator: In, values: [a, b]}]}]", cannotMove},
		"a launcher that strands nobody": {nodes("a x/a 1", "b x/a 1"), racks, []gang.Member{shaped("w", 1, 2, 1, 4), shaped("l", 1, 1, 0, 1)}, "{rack: a, zone: x}", "null", nil},
		"shapes get separate nodes": {nodes("a x/a 2", "b x/a 2"), racks, []gang.Member{shaped("small", 1, 2, 1, 0), shaped("big", 1, 1, 2, 0)},
			"{rack: a, zone: x}", "[{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [b]}]}]", cannotMove},
		"volumes": {nodes("a x/a 2"), racks, []gang.Member{member("w", 1, 2, "volumes: [{persistentVolumeClaim: {claimName: c}}]")}, "{rack: a, zone: x}", "null", []berth.Code{gang.CodeNotModelled}},
	} {
		t.Run(name, func(t *testing.T) {
			template, before := tc.members[0].Template, tc.members[0].Template.DeepCopy()
			fit := Must(snapshot(tc.nodes).Fit(Must(tc.colocation.Build()), tc.members...))
			assert.Equal(t, tc.codes, Codes(Must(fit.Pin(template, 0))))
			Is(t, tc.selector, template.Spec.NodeSelector)
			Is(t, tc.terms, At(template.Spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"))

			once := template.DeepCopy()
			Must(fit.Pin(template, 0))
			assert.Equal(t, once, template)
			require.NoError(t, gang.Reset(template))
			assert.Equal(t, At(before), At(template))
		})
	}
}

func TestChargeLeavesTheRestForTheNextGang(t *testing.T) {
	first, shared := snapshot(nodes("a1 x/a 1", "a2 x/a 2", "b1 x/b 4")), Must(racks.Build())
	w := member("w", 1, 2, "")
	fit := Must(first.Fit(shared, w))
	second := Must(first.Charge(fit))
	assert.Equal(t, "[x/b]", where(Must(second.Fit(shared, w)), w))
	assert.Equal(t, "[x/a]", where(Must(first.Fit(shared, w)), w), "the first snapshot is unchanged")
	one := member("one", 1, 1, "")
	assert.Equal(t, "[x/a]", where(Must(second.Fit(shared, one)), one))
	assert.Equal(t, "[x/b]", where(Must(second.Fit(Must(racks.Exclusive().Build()), one)), one))

	held := Must(first.Charge(Must(first.Fit(Must(racks.Exclusive().Build()), w))))
	assert.Equal(t, "[x/b]", where(Must(held.Fit(shared, one)), one))
	_, err := second.Charge(fit)
	Invalid(t, err, "fit")
}

func TestBadFitInputNamesTheField(t *testing.T) {
	_, err := gang.NewSnapshot(nil, nil)
	Invalid(t, err, "topologyKeys")
	_, err = gang.NewSnapshot(make([]corev1.Node, gang.MaxNodes+1), nil, "rack")
	Invalid(t, err, "nodes")
	_, err = gang.NewSnapshot(nodes("a x/a 1", "a x/b 1", "b x/c 1"), []corev1.Pod{pod("a", "spec: {overhead: {cpu: -1}}")}, "rack")
	Invalid(t, err, "nodes[1].metadata.name", "pods[0].spec")
	_, err = gang.Snapshot{}.Fit(Must(racks.Build()))
	Invalid(t, err, "snapshot")
	bad := member("w", 1, 1, "initContainers: [{resources: {requests: {cpu: -1}}}]\n"+nodeAffinity("{matchExpressions: [{key: a, operator: Gt}]}"))
	_, err = snapshot(nil).Fit(Must(gang.Colocate("zone").Within("rack").Build()), bad, gang.Member{})
	Invalid(t, err, "topologyKeys[1]", "members[1].pods", "members[0].spec.initContainers[0].resources.requests[cpu]",
		"members[0].spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchExpressions[0]")
	_, err = gang.Fit{}.Pin(&corev1.PodTemplateSpec{}, 0)
	Invalid(t, err, "member")
}

func TestSnapshotIsItsOwnAndCanBeShared(t *testing.T) {
	all, pods := []corev1.Node{node("a x/a 2"), node("b x/b 9", "spec: {taints: [{key: t, effect: NoSchedule}]}"), node("c x/c 9")}, []corev1.Pod{pod("a", holdsRack)}
	s, shared, w := snapshot(all, pods...), Must(racks.Build()), member("w", 1, 1, "nodeSelector: {zone: x}")
	clear(all[2].Labels)
	all[1].Spec.Taints[0].Effect, pods[0].Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector.MatchExpressions[0].Key = "", "x"
	var group sync.WaitGroup
	for range 8 {
		group.Add(1)
		go func() {
			defer group.Done()
			fit := Must(s.FitInto(new(gang.Buffer), shared, w))
			Must(s.Charge(fit))
			assert.Equal(t, "[x/c]", where(fit, w))
		}()
	}
	group.Wait()
}

func hotFit(size int) func() {
	var all []corev1.Node
	for i := range size {
		all = append(all, node(fmt.Sprintf("n%d z%d/r%d %d", i, i/256, i/16, i*7%9)))
		all[i].Labels["disk"] = []string{"ssd", "ssd", "ssd", "hdd"}[i%4]
		all[i].Spec.Taints = []corev1.Taint{{Key: []string{"gpu", "gpu", "gpu", "gpu", "held"}[i%5], Effect: corev1.TaintEffectNoSchedule}}
	}
	s, colocation, buffer := snapshot(all, pod("n0", holdsRack)), Must(racks.Within("zone").Build()), new(gang.Buffer)
	w := member("w", 2, 16, "{nodeSelector: {disk: ssd}, tolerations: [{key: gpu, operator: Exists}]}")
	return func() { Must(s.FitInto(buffer, colocation, w)) }
}

func TestFitIntoBufferAllocatesNothing(t *testing.T) { NoAllocations(t, hotFit(512)) }

func BenchmarkHotFit(b *testing.B) { Benchmark(b, hotFit(5120)) }

func TestNoPinIsWrittenThatCouldStrandPods(t *testing.T) {
	for field, tc := range map[string]struct {
		nodes   []corev1.Node
		members []gang.Member
	}{
		"replicas": {nodes("a x/a 2", "b x/b 5"), []gang.Member{member("w", 3, 2, "")}},
		"spec":     {nodes("a x/a 3", "b x/a 3"), []gang.Member{shaped("small", 1, 2, 1, 0), shaped("big", 1, 2, 2, 0)}},
	} {
		snapshot, template := Must(gang.NewSnapshot(tc.nodes, nil, "rack", "zone")), tc.members[0].Template.DeepCopy()
		_, err := Must(snapshot.Fit(Must(racks.Build()), tc.members...)).Pin(template, 0)
		Invalid(t, err, field)
		assert.Equal(t, tc.members[0].Template, template)

		findings, err := Must(snapshot.Fit(Must(racks.BestEffort().Build()), tc.members...)).Pin(template, 0)
		assert.NoError(t, err, "a wish is never refused")
		assert.NotEmpty(t, findings)
	}
}

func TestShapesWithTheSameDevicesShareNodes(t *testing.T) {
	members := []gang.Member{shaped("master", 1, 1, 1, 2), shaped("workers", 1, 3, 1, 1), shaped("launcher", 1, 1, 0, 1)}
	fit := Must(snapshot(nodes("a x/a 2", "b x/a 2")).Fit(Must(racks.Build()), members...))
	for i, m := range members {
		assert.Empty(t, Must(fit.Pin(m.Template, i)))
		assert.Nil(t, m.Template.Spec.Affinity, "any node of the rack will do")
	}
}
