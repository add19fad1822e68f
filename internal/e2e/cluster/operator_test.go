package cluster_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth/berth/internal/e2e/plane"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout/driver"
)

var installModels sync.Once

// operated is a sandbox with the example operator.
type operated struct {
	*sandbox
	user *rest.Config
	stop func()
}

func (s *sandbox) operated() *operated {
	installModels.Do(func() {
		for _, args := range []string{"apply -f ../../../examples/operator/crd.yaml", "wait --for condition=Established crd/models.serving.example.com"} {
			s.eventually(func(c assert.TestingT) {
				output, err := s.kubectl(strings.Fields(args)...)
				assert.NoError(c, err, output)
			})
		}
	})
	o := &operated{sandbox: s, user: s.operatorRights(), stop: func() {}}
	o.restart()
	return o
}

func (s *sandbox) operatorRights() *rest.Config {
	own := []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}},
		{APIGroups: []string{"serving.example.com"}, Resources: []string{"models", "models/status"}, Verbs: []string{"list", "watch", "patch"}},
	}
	return s.userWith("operator", slices.Concat(driver.NamespaceRights(), own), driver.ClusterRights())
}

func (o *operated) restart() {
	o.stop()
	var log bytes.Buffer
	cmd := o.commandAs(o.user, example("operator"), "-namespace", o.namespace)
	cmd.Stderr = &log
	require.NoError(o, cmd.Start())
	o.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		assert.NotContains(o, log.String(), "ERROR")
	})
	o.Cleanup(o.stop)
}

func (o *operated) model(version int, spec string) *unstructured.Unstructured {
	model := o.manifest("{apiVersion: serving.example.com/v1, kind: Model, metadata: {name: m}, spec: {image: 'example.com/model:%d', %s}}", version, spec)
	o.apply(shaped{Unstructured: model})
	return model
}

// awaitCondition returns the message of the model's condition, once that is about its spec and has one of some reasons.
func (o *operated) awaitCondition(model *unstructured.Unstructured, reasons ...string) (message string) {
	o.Helper()
	o.eventually(func(c assert.TestingT) {
		live := stored(o.sandbox, model)
		conditions, _, _ := unstructured.NestedSlice(live.Object, "status", "conditions")
		if assert.Len(c, conditions, 1) {
			message = fmt.Sprint(testkit.At(conditions, 0, "message"))
			assert.Equal(c, live.GetGeneration(), testkit.At(conditions, 0, "observedGeneration"))
			assert.Contains(c, reasons, testkit.At(conditions, 0, "reason"), message)
		}
	})
	return message
}

func TestTheExampleOperatorRollsOutWithOneSpareGPU(t *testing.T) {
	onEach(t, []shape{asDeployment, asKServe}, func(t *testing.T, sh shape) {
		o, spec := newSandbox(t).addGPUs(3).operated(), "kserve: true, replicas: 2,"
		if sh == asDeployment {
			spec = ""
			o.create(o.manifest("{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: m}, spec: {minReplicas: 2, maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: m}}}"))
		}
		workload := o.shaped(sh, 1, 2)
		model := o.model(1, spec)
		o.awaitOnly(workload, 1, 2)
		o.awaitCondition(model, "Done")
		judge := o.watchSafety(safety{capacity: 3, minReady: 2, boundOnly: sh == asDeployment})

		o.model(2, spec+" podAnnotations: {"+plane.StartAfter+": 3s}")
		o.eventually(func(c assert.TestingT) { assert.Contains(c, o.versions(), "2?") })
		o.restart()
		o.awaitCondition(model, "Done")
		o.awaitOnly(workload, 2, 2)
		o.assertLeftTo("model-operator", workload)

		// The operator never lives as long as the time-out.
		o.model(3, spec+" stepTimeout: 30s, podAnnotations: {"+broken+"}")
		o.eventually(func(c assert.TestingT) { assert.Contains(c, o.versions(), "3?") })
		for began := time.Now(); o.versions()["3?"] > 0; time.Sleep(8 * time.Second) {
			require.Less(t, time.Since(began), patience)
			o.restart()
		}
		assert.Contains(t, o.awaitCondition(model, "Failed"), "the deadline passed while waiting for")
		o.awaitOnly(workload, 2, 2)
		o.assertLeftTo("model-operator", workload)

		before := stored(o.sandbox, workload.Unstructured).GetGeneration()
		o.restart()
		time.Sleep(5 * time.Second)
		o.awaitCondition(model, "Failed")
		assert.Equal(t, before, stored(o.sandbox, workload.Unstructured).GetGeneration(), "it is not tried again")
		judge()

		var events corev1.EventList
		require.NoError(t, kube.List(t.Context(), &events, client.InNamespace(o.namespace), client.MatchingFields{"involvedObject.kind": "Model"}))
		assert.True(t, slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return e.Reason == "Failed" && e.Type == corev1.EventTypeWarning }))
		o.stop()
	})
}
