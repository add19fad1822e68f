package plane

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// install creates the objects in the files that match the patterns, after edit has seen each. One that it empties is left out.
func (p *Plane) install(edit func(*unstructured.Unstructured), patterns ...string) error {
	for _, pattern := range patterns {
		files, err := filepath.Glob(pattern)
		if err != nil || len(files) == 0 {
			return errors.Join(err, fmt.Errorf("no file matches %s", pattern))
		}
		for _, file := range files {
			data, err := os.ReadFile(file)
			if err == nil {
				err = p.create(edit, data)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", file, err)
			}
		}
	}
	return nil
}

func (p *Plane) create(edit func(*unstructured.Unstructured), data []byte) error {
	for decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(data), 4096); ; {
		obj := &unstructured.Unstructured{}
		if err := decoder.Decode(&obj.Object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if obj.GetKind() == "" {
			continue
		}
		if edit != nil {
			edit(obj)
			if obj.Object == nil {
				continue
			}
		}
		// A type takes a moment to be served, and a webhook to listen.
		if err := p.await(obj.GetKind()+" "+obj.GetName(), func() error { return p.client.Create(p.ctx, obj) }); err != nil {
			return err
		}
	}
}

func (p *Plane) awaitKind(apiVersion, kind string) error {
	return p.await(kind, func() error {
		return p.client.List(p.ctx, &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": apiVersion, "kind": kind + "List"}})
	})
}

func (p *Plane) createNamespace(name string) error {
	return p.client.Create(p.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

// podLabels has, by port, the pods that a webhook is for, as each project's kustomization has it.
var podLabels = map[int]string{9444: "jobset.sigs.k8s.io/jobset-name", 9445: "leaderworkerset.sigs.k8s.io/name"}

// callLocally points a webhook configuration at a port on loopback, and leaves out CRD conversion.
func (p *Plane) callLocally(port int) func(*unstructured.Unstructured) {
	return func(obj *unstructured.Unstructured) {
		unstructured.RemoveNestedField(obj.Object, "spec", "conversion")
		hooks, _ := obj.Object["webhooks"].([]any)
		for _, entry := range hooks {
			hook := entry.(map[string]any)
			path, _, _ := unstructured.NestedString(hook, "clientConfig", "service", "path")
			hook["clientConfig"] = map[string]any{"url": fmt.Sprintf("https://localhost:%d%s", port, path), "caBundle": base64.StdEncoding.EncodeToString(p.certificate)}
			hook["timeoutSeconds"] = int64(30)
			if strings.HasSuffix(path, "--v1-pod") && podLabels[port] != "" {
				hook["objectSelector"] = map[string]any{"matchExpressions": []any{map[string]any{"key": podLabels[port], "operator": "Exists"}}}
			}
		}
		// Several projects use the same names.
		if hooks != nil {
			obj.SetName(fmt.Sprint(obj.GetName(), "-", port))
		}
	}
}

// knativeSettings is where the cluster differs from a stock Knative: for speed, and to let the tests' specs through.
var knativeSettings = map[string]map[string]any{
	"config-deployment": {"queue-sidecar-image": "example.com/queue:1", "registries-skipping-tag-resolving": "example.com,index.docker.io"},
	"config-autoscaler": {"stable-window": "6s", "scale-to-zero-grace-period": "1s", "allow-zero-initial-scale": "true"},
	"config-logging":    {"loglevel.controller": "error", "loglevel.autoscaler": "error", "loglevel.webhook": "error", "loglevel.queueproxy": "error"},
	"config-features": {
		"kubernetes.podspec-topologyspreadconstraints": "enabled", "kubernetes.podspec-affinity": "enabled",
		"kubernetes.podspec-nodeselector": "enabled", "kubernetes.podspec-tolerations": "enabled",
	},
}

func (p *Plane) startKnative() error {
	dir := "knative-current"
	if p.OldKnative {
		dir = "knative-old"
	}
	sources, err := p.sources(dir)
	if err != nil {
		return err
	}
	core, networking, caching := sources[0]+"/config/core/", sources[1]+"/config/", sources[2]+"/config/"
	configure := func(obj *unstructured.Unstructured) {
		if obj.GetKind() == "ConfigMap" {
			obj.SetAnnotations(nil)
			obj.Object["data"] = maps.Clone(knativeSettings[obj.GetName()])
		}
		hooks, _ := obj.Object["webhooks"].([]any)
		for _, hook := range hooks {
			hook.(map[string]any)["timeoutSeconds"] = int64(30)
		}
	}
	if err := errors.Join(
		p.createNamespace("knative-serving"),
		p.install(configure, core+"300-resources/*.yaml", networking+"*.yaml", caching+"image.yaml", core+"configmaps/*.yaml", core+"webhooks/secret.yaml"),
		p.create(nil, []byte(knativeServices)),
		p.install(configure, core+"webhooks/defaulting.yaml", core+"webhooks/resource-validation.yaml", core+"webhooks/configmap-validation.yaml"),
	); err != nil {
		return err
	}
	programs, proxy := []string{"webhook", "autoscaler", "controller"}, []string{"HTTP_PROXY=http://" + metricsAddress}
	if p.Requests {
		// The autoscaler reaches pods by itself, and Services through the gateway.
		programs, proxy = append(programs, "activator"), []string{"HTTP_PROXY=http://" + GatewayAddress, "NO_PROXY=198.18.0.0/16"}
	}
	for i, name := range programs {
		env := []string{
			"SYSTEM_NAMESPACE=knative-serving", "METRICS_DOMAIN=knative.dev/serving", "POD_NAME=" + name, "POD_IP=198.18.255.1",
			"WEBHOOK_NAME=webhook", "WEBHOOK_PORT=443", "KUBE_API_QPS=500", "KUBE_API_BURST=1000", "METRICS_PROMETHEUS_HOST=127.0.0.1",
			fmt.Sprint("PROFILING_PORT=", 8060+i), fmt.Sprint("KNATIVE_HEALTH_PROBES_PORT=", 8020+i), fmt.Sprint("METRICS_PROMETHEUS_PORT=", 8030+i),
		}
		env = append(env, map[string][]string{"autoscaler": proxy, "activator": {"POD_IP=198.18.255.2"}}[name]...)
		if err := p.spawn("knative-"+name, filepath.Join(p.Bin, dir, name), env); err != nil {
			return err
		}
		// The controller wants this port too. If it wins, the autoscaler stops without a word, and every service stays at one pod.
		if name == "autoscaler" {
			if err := p.await("the autoscaler's port", func() error { return p.dial("127.0.0.1:8080") }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Plane) dial(address string) error {
	connection, err := new(net.Dialer).DialContext(p.ctx, "tcp", address)
	if err != nil {
		return err
	}
	return connection.Close()
}

const knativeServices = `
{apiVersion: v1, kind: Service, metadata: {name: webhook, namespace: knative-serving}, spec: {type: ExternalName, externalName: localhost}}
---
{apiVersion: v1, kind: Service, metadata: {name: activator-service, namespace: knative-serving}, spec: {ports: [{name: http, port: 80}]}}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: activator-service, namespace: knative-serving},
 subsets: [{addresses: [{ip: 198.18.255.2}], ports: [{name: http, port: 8012}, {name: http2, port: 8013}]}]}
`

func (p *Plane) startKServe() error {
	sources, err := p.sources("")
	if err != nil {
		return err
	}
	config := sources[0] + "/config/"
	configure := func(obj *unstructured.Unstructured) {
		obj.SetNamespace("kserve")
		data := obj.Object["data"].(map[string]any)
		data["ingress"] = strings.Replace(data["ingress"].(string), `"disableIstioVirtualHost": false`, `"disableIstioVirtualHost": true`, 1)
	}
	if err := errors.Join(
		p.createNamespace("kserve"),
		p.install(configure, config+"configmap/inferenceservice.yaml"),
		p.install(p.callLocally(9443), config+"crd/full/serving*.yaml", config+"crd/full/clusterstoragecontainer/serving*.yaml", config+"crd/minimal/localmodel/serving*.yaml"),
		p.install(nil, config+"storagecontainers/default.yaml", config+"runtimes/kserve-sklearnserver.yaml", config+"runtimes/kserve-huggingfaceserver-multinode.yaml"),
		p.install(p.callLocally(9443), config+"webhook/manifests.yaml"),
	); err != nil {
		return err
	}
	return p.spawn("kserve", filepath.Join(p.Bin, "manager"), []string{"POD_NAMESPACE=kserve"},
		"--metrics-addr=0", "--health-probe-addr=127.0.0.1:8040", "--webhook-port=9443", "--zap-log-level=error")
}

const jobSetConfig = `
apiVersion: config.jobset.x-k8s.io/v1alpha1
kind: Configuration
leaderElection: {leaderElect: false}
internalCertManagement: {enable: false}
webhook: {port: 9444, certDir: %q}
metrics: {bindAddress: "0", certDir: %[1]q}
health: {healthProbeBindAddress: "127.0.0.1:8041"}
`

func (p *Plane) startJobSet() error {
	sources, err := p.sources("")
	if err != nil {
		return err
	}
	components := sources[1] + "/config/components/"
	if err := errors.Join(
		p.install(p.callLocally(9444), components+"crd/bases/*.yaml", components+"webhook/manifests.yaml"),
		os.WriteFile(p.path("jobset.yaml"), fmt.Appendf(nil, jobSetConfig, p.path(certDir)), 0o600),
	); err != nil {
		return err
	}
	return p.spawn("jobset", filepath.Join(p.Bin, "jobset"), nil, "--config="+p.path("jobset.yaml"), "--zap-log-level=error")
}

// awaitControllers sends each webhook a dry run.
func (p *Plane) awaitControllers() error {
	if err := p.startControllers(); err != nil {
		return err
	}
	const pod = `containers: [{name: kserve-container, image: example.com/probe}]`
	probes := []string{`{apiVersion: serving.knative.dev/v1, kind: Service, spec: {template: {spec: {` + pod + `}}}}`}
	if !p.OldKnative {
		probes = append(probes, `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, spec: {predictor: {`+pod+`}}}`,
			`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, spec: {replicatedJobs: [{name: a, template: {spec: {template: {spec: {`+pod+`}}}}}]}}`)
	}
	if p.runsGroups() {
		probes = append(probes, `{apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, spec: {leaderWorkerTemplate: {workerTemplate: {spec: {`+pod+`}}}}}`,
			`{apiVersion: serving.kserve.io/v1alpha2, kind: LLMInferenceService, spec: {model: {uri: "pvc://probe"}}}`)
	}
	if p.Batch {
		probes = probes[2:4]
	}
	for _, probe := range probes {
		obj := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(probe), &obj.Object); err != nil {
			return err
		}
		obj.SetName("probe")
		obj.SetNamespace(metav1.NamespaceDefault)
		if err := p.await("the webhook for "+obj.GetKind(), func() error { return p.client.Create(p.ctx, obj.DeepCopy(), client.DryRunAll) }); err != nil {
			return err
		}
	}
	return nil
}
