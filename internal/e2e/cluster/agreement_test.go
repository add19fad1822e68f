package cluster_test

import (
	"fmt"
	"math/rand"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testkit"
)

// demands is what a drawn pod asks of its node beside a GPU.
type demands struct {
	volume         *disk
	port, affinity string
	// isOpen says that the scheduler's choice may decide how many fit.
	isOpen bool
}

func (s *sandbox) drawDemands(random *rand.Rand) (d demands) {
	d.volume = testkit.Pick(random, nil, nil,
		&disk{mode: corev1.ReadWriteMany}, &disk{mode: corev1.ReadOnlyMany, key: "zone", value: "z0"}, &disk{mode: corev1.ReadWriteOnce, onNFS: true},
		&disk{mode: corev1.ReadWriteOnce, key: corev1.LabelHostname, value: "0"}, &disk{mode: corev1.ReadWriteOnce}, &disk{mode: corev1.ReadWriteOncePod})
	d.port = testkit.Pick(random, "", "", "hostPort: 80", "hostPort: 80, protocol: UDP", "hostPort: 80, hostIP: 192.0.2.7")
	term := testkit.Pick(random, "", "",
		"topologyKey: zone, labelSelector: {matchLabels: {app: m}}",
		"topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: m}}",
		"topologyKey: zone, labelSelector: {matchLabels: {role: cache}}, namespaceSelector: {matchLabels: {team: "+s.pool+"}}",
		"topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {role: cache}}, namespaceSelector: {matchLabels: {team: "+s.pool+"}}")
	if term != "" {
		d.affinity = "podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{" + term + "}]}"
	}
	d.isOpen = d.volume != nil && *d.volume == disk{mode: corev1.ReadWriteOnce}
	return d
}

func (d demands) of(m shaped) shaped {
	if d.volume != nil {
		mounting(m)
	}
	return m.with("MAIN ports", "[{containerPort: 8080, "+d.port+"}]").with("POD affinity", "{"+d.affinity+"}")
}

// The cluster gets more pods than can run, so those that start are the true room.
func TestVolumesPortsAndAffinityAreCountedAsTheClusterDoes(t *testing.T) {
	t.Parallel()
	for seed := range draws(48) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s, random := newSandbox(t), rand.New(rand.NewSource(seed))
			d, others := s.drawDemands(random), s.neighbour()
			must(s.kubectl("label", "namespace", others.namespace, "team="+s.pool))
			if d.volume != nil {
				s.addClaim("weights", *d.volume)
			}
			addStranger := func(node int, role, port string) {
				others.create(parse[corev1.Pod](others, "{metadata: {name: p%d, labels: {role: %s, pool: %s}}, spec: {nodeName: %[3]s-%[1]d, containers: [{name: c, image: i, ports: [{containerPort: 80, %[4]s}]}]}}", node, role, s.pool, port))
			}
			// The old pod runs on the first node, before there are others.
			s.addNode("0", 16, 1+random.Int63n(3), "r", "z0")
			addStranger(0, "cache", "")
			s.run(d.of(s.shaped(asDeployment, 1, 1)), 1)
			for node := 1; node <= 3; node++ {
				s.addNode(fmt.Sprint(node), 16, random.Int63n(3), "r", fmt.Sprint("z", random.Intn(3)))
				addStranger(node, testkit.Pick(random, "cache", "web"), testkit.Pick(random, "", "hostPort: 80", "hostPort: 80, hostIP: 192.0.2.7", "hostPort: 80, hostIP: 192.0.2.8"))
			}
			next := d.of(s.shaped(asDeployment, 2, 1))
			room := must(s.firstTurn(next.Unstructured, policy)).Room[0]

			const tooMany = 9
			template := testkit.At(next.Object, "spec", "template").(map[string]any)
			for i := range tooMany {
				pod := s.manifest("{apiVersion: v1, kind: Pod, metadata: {name: new-%d, labels: {app: m}}}", i)
				pod.Object["spec"] = template["spec"]
				s.create(pod)
			}
			t.Logf("%+v, %+v: %v %v", d, d.volume, room, room.Doubts)
			assert.True(t, len(room.Doubts) == 0 || d.isOpen, "it has one possible outcome")
			s.holds(func(c assert.TestingT) {
				isUntried := func(pod corev1.Pod) bool { return len(pod.Status.Conditions) == 0 }
				assert.False(c, slices.ContainsFunc(s.pods(nil), isUntried))
				if len(room.Doubts) == 0 {
					assert.Equal(c, room.Now, s.versions()["2"])
				}
				assert.LessOrEqual(c, s.versions()["2"], room.Now)
			})
		})
	}
}
