package plane

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// runsGroups is false for the planes that exist for one purpose, which would only be slowed.
func (p *Plane) runsGroups() bool { return !p.OldKnative && !p.Requests }

const leaderWorkerSetConfig = `
apiVersion: config.lws.x-k8s.io/v1alpha1
kind: Configuration
leaderElection: {leaderElect: false}
internalCertManagement: {enable: false}
webhook: {port: 9445, certDir: %q}
metrics: {bindAddress: "0"}
health: {healthProbeBindAddress: "127.0.0.1:8042"}
`

func (p *Plane) startLeaderWorkerSet() error {
	sources, err := p.sources("lws")
	if err != nil {
		return err
	}
	if err := errors.Join(
		p.install(p.callLocally(9445), sources[0]+"/config/crd/bases/*.yaml", sources[0]+"/config/webhook/manifests.yaml"),
		os.WriteFile(p.path("lws.yaml"), fmt.Appendf(nil, leaderWorkerSetConfig, p.path(certDir)), 0o600),
	); err != nil {
		return err
	}
	return p.spawn("lws", filepath.Join(p.Bin, "lws", "cmd"), nil, "--config="+p.path("lws.yaml"), "--zap-log-level=error")
}

// startLLMService runs KServe's controller for LLMInferenceServices, with its stock presets.
func (p *Plane) startLLMService() error {
	sources, err := p.sources("")
	if err != nil {
		return err
	}
	config := sources[0] + "/config/"
	if err := errors.Join(
		p.install(p.callLocally(9446), config+"crd/full/llmisvc/serving*.yaml"),
		p.install(func(obj *unstructured.Unstructured) { obj.SetNamespace("kserve") }, config+"llmisvcconfig/config-*.yaml"),
		p.install(p.callLocally(9446), config+"webhook/llmisvc/manifests.yaml"),
	); err != nil {
		return err
	}
	return p.spawn("llmisvc", filepath.Join(p.Bin, "llmisvc"), []string{"POD_NAMESPACE=kserve"},
		"--metrics-addr=0", "--health-probe-addr=127.0.0.1:8043", "--webhook-port=9446", "--zap-log-level=error")
}
