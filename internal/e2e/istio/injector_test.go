// Package istio_test holds package sidecar against Istio's own injector, which the API server calls as a webhook.
package istio_test

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"istio.io/istio/pilot/pkg/features"
	"istio.io/istio/pilot/pkg/model"
	"istio.io/istio/pkg/config/mesh"
	"istio.io/istio/pkg/config/mesh/meshwatcher"
	"istio.io/istio/pkg/kube/inject"
	"istio.io/istio/pkg/log"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	. "github.com/berth/berth/internal/testkit"
)

// injected is a namespace whose pods the injector sees.
type injected struct {
	*testing.T
	kube      *kubernetes.Clientset
	namespace string
}

// chart returns the injector's configuration and values, as Istio's chart has them.
func chart(t *testing.T) (configFile, valuesFile string) {
	root := strings.TrimSpace(string(Must(exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "istio.io/istio").Output())))
	read := func(name string) string {
		return string(Must(os.ReadFile(filepath.Join(root, "manifests/charts/istio-control/istio-discovery", name))))
	}
	defaults := (*Parse[map[string]map[string]any]("%s", read("values.yaml")))["_internal_defaults_do_not_set"]
	save := func(content map[string]any) string {
		name := filepath.Join(t.TempDir(), "file")
		require.NoError(t, os.WriteFile(name, Must(yaml.YAMLToJSON(Must(yaml.Marshal(content)))), 0o600))
		return name
	}
	templates := map[string]string{"sidecar": read("files/injection-template.yaml"), "gateway": read("files/gateway-injection-template.yaml")}
	return save(map[string]any{"policy": "enabled", "defaultTemplates": []string{"sidecar"}, "templates": templates}), save(map[string]any{
		"global": defaults["global"], "sidecarInjectorWebhook": defaults["sidecarInjectorWebhook"], "revision": "",
		"pilot": map[string]any{"cni": defaults["cni"], "env": defaults["env"]}, "gateways": defaults["gateways"],
	})
}

func newInjected(t *testing.T) *injected {
	require.NotEmpty(t, os.Getenv("BERTH_E2E_PLANE"), "these tests need the control plane that internal/e2e/run starts")
	for _, scope := range log.Scopes() {
		scope.SetOutputLevel(log.NoneLevel)
	}
	// In any other mode it would start to watch the nodes.
	features.EnableNativeSidecars = features.NativeSidecarModeDisabled
	environment, push, mux := &model.Environment{Watcher: meshwatcher.NewTestWatcher(mesh.DefaultMeshConfig())}, model.NewPushContext(), http.NewServeMux()
	push.ProxyConfigs = &model.ProxyConfigs{}
	environment.SetPushContext(push)
	Must(inject.NewWebhook(inject.WebhookParameters{Watcher: Must(inject.NewFileWatcher(chart(t))), Env: environment, Mux: mux}))
	server := httptest.NewTLSServer(mux)
	t.Cleanup(server.Close)

	config := Must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	in := &injected{T: t, kube: Must(kubernetes.NewForConfig(config))}
	in.namespace = Must(in.kube.CoreV1().Namespaces().Create(t.Context(), Parse[corev1.Namespace]("metadata: {generateName: mesh-}"), metav1.CreateOptions{})).Name
	hook := Parse[admissionv1.MutatingWebhookConfiguration](`{metadata: {name: %s}, webhooks: [{name: sidecar-injector.istio.io, clientConfig: {url: "%s/inject"}, sideEffects: None, admissionReviewVersions: [v1],
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}, rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}]}`, in.namespace, server.URL)
	hook.Webhooks[0].ClientConfig.CABundle = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	Must(in.kube.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(t.Context(), hook, metav1.CreateOptions{}))
	require.Eventually(t, func() bool {
		return proxyOf(Must(in.admit(Parse[corev1.PodTemplateSpec]("spec: {containers: [{name: c, image: example.com/c}]}")))) != nil
	}, time.Minute, 100*time.Millisecond)
	return in
}

// admit returns the pod that the API server would store.
func (in *injected) admit(template *corev1.PodTemplateSpec) (*corev1.Pod, error) {
	pod := &corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: template.Spec}
	pod.Name, pod.Spec.ServiceAccountName = "model", "default" // The plane runs without the admission plugin that sets it.
	return in.kube.CoreV1().Pods(in.namespace).Create(in.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// proxyOf returns nil for a pod that was not injected.
func proxyOf(pod *corev1.Pod) *corev1.Container {
	if pod.Annotations["sidecar.istio.io/status"] == "" {
		return nil
	}
	return inject.FindSidecar(pod)
}

func show(template *corev1.PodTemplateSpec) string { return string(Must(yaml.Marshal(template))) }
