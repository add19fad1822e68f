package cluster_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/driver"
)

// delayServices keeps Knative from giving a version's revision its Services, until the returned function is called.
func (s *sandbox) delayServices(version int) (allow func()) {
	name := fmt.Sprint(s.namespace, "-", version)
	const head = "apiVersion: admissionregistration.k8s.io/v1, metadata: {name: %s}, "
	s.addShared(s.manifest("{"+head+`kind: ValidatingAdmissionPolicy, spec: {validations: [{expression: "false"}],
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [services]}]}}}`, name))
	s.addShared(s.manifest("{"+head+`kind: ValidatingAdmissionPolicyBinding, spec: {policyName: %[1]s, validationActions: [Deny],
  matchResources: {namespaceSelector: {matchLabels: {delayed: %[1]s}}}}}`, name))
	label := func(argument string) {
		output, err := s.kubectl("label", "namespace", s.namespace, argument)
		assert.NoError(s, err, output)
	}
	label("delayed=" + name)
	s.eventually(func(c assert.TestingT) {
		service := s.manifest("{apiVersion: v1, kind: Service, metadata: {name: probe}, spec: {clusterIP: None}}")
		assert.ErrorContains(c, kube.Create(s.Context(), service, client.DryRunAll), "ValidatingAdmissionPolicy")
	})
	return func() { label("delayed-") }
}

// Knative calls such a revision ready once it has its Services. Raised before that, it may get no pod, and fail for good.
func TestARevisionThatStartsWithNoPodIsRaisedOnceItIsReady(t *testing.T) {
	onEach(t, []shape{asKnative, asKServe}, func(t *testing.T, sh shape) {
		s := newSandbox(t).addGPUs(2)
		for version := 1; version <= 2; version++ {
			m := s.shaped(sh, version, 0).with("META annotations "+workload.InitialScale, "'0'")
			allow := s.delayServices(version)
			wait := background(func() error { return s.rollOut(m) })
			newRevision := func() string {
				output, _ := s.kubectl("get", "revisions", "-n", s.namespace, "-l", fmt.Sprint(workload.GenerationLabel, "=", version), "-o", "yaml")
				return output
			}
			s.eventually(func(c assert.TestingT) { assert.Contains(c, newRevision(), "type: Active") })
			s.holds(func(c assert.TestingT) { assert.NotContains(c, newRevision(), record.Unpinned) })
			allow()
			require.NoError(t, wait())
		}
	})
}

func TestARevisionThatIsReadyWithNoPodGoesBackIfItsPodCrashes(t *testing.T) {
	onEach(t, []shape{asKnative, asKServe}, func(t *testing.T, sh shape) {
		t.Parallel()
		for oldPods := range 2 {
			t.Run(fmt.Sprint(oldPods, " old pods"), func(t *testing.T) {
				s := newSandbox(t).addGPUs(2)
				require.NoError(t, s.rollOut(s.shaped(sh, 1, oldPods)))
				s.eventually(func(c assert.TestingT) { assert.Len(c, s.pods(nil), oldPods) })
				old := s.revisions()[0]
				broken := s.shaped(sh, 2, 0).with("META annotations "+workload.InitialScale, "'0'").crashing()
				require.ErrorAs(t, s.rollOut(broken), new(*driver.AbortedError))
				s.eventually(func(c assert.TestingT) { assert.Equal(c, 100, s.trafficOn(old)) })
			})
		}
	})
}
