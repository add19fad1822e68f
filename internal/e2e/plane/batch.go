package plane

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const kueueConfig = `
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
leaderElection: {leaderElect: false}
internalCertManagement: {enable: false}
webhook: {port: 9442, certDir: %q}
metrics: {bindAddress: "0"}
health: {healthProbeBindAddress: "127.0.0.1:8044"}
clientConnection: {qps: 500, burst: 1000}
featureGates: {VisibilityOnDemand: false}
integrations: {frameworks: [batch/job, jobset.x-k8s.io/jobset, leaderworkerset.x-k8s.io/leaderworkerset,
  kubeflow.org/mpijob, kubeflow.org/pytorchjob, pod, deployment, statefulset]}
`

// Kueue reads its metrics' certificate from a fixed path, so it gets an /etc of its own.
const withOwnEtc = `mount -t tmpfs none /etc && mkdir -p /etc/kueue/metrics && ln -s "$0" /etc/kueue/metrics/certs && exec "$@"`

// startKueue gives it a port below LeaderWorkerSet's, since their webhooks are then called in the usual order.
func (p *Plane) startKueue() error {
	sources, err := p.sources("kueue")
	if err != nil {
		return err
	}
	components := sources[0] + "/config/components/"
	if err := errors.Join(
		p.createNamespace("kueue-system"),
		p.install(p.callLocally(9442), components+"crd/bases/*.yaml", components+"webhook/manifests.yaml"),
		p.awaitKind("kueue.x-k8s.io/v1beta2", "Workload"), // It exits if its last type is not served yet.
		os.WriteFile(p.path("kueue.yaml"), fmt.Appendf(nil, kueueConfig, p.path(certDir)), 0o600),
		p.spawn("kueue", "unshare", []string{"PATH=" + os.Getenv("PATH")}, "--mount", "sh", "-c", withOwnEtc, p.path(certDir),
			filepath.Join(p.Bin, "kueue", "kueue"), "--config="+p.path("kueue.yaml"), "--zap-log-level=error"),
	); err != nil {
		return err
	}
	return p.create(nil, []byte(`{apiVersion: kueue.x-k8s.io/v1beta2, kind: Topology, metadata: {name: racks},
  spec: {levels: [{nodeLabel: zone}, {nodeLabel: rack}, {nodeLabel: kubernetes.io/hostname}]}}`))
}

const coschedulingConfig = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {leaderElect: false}
clientConnection: {kubeconfig: %q}
profiles:
- schedulerName: scheduler-plugins-scheduler
  plugins: {multiPoint: {enabled: [{name: Coscheduling}]}, queueSort: {enabled: [{name: Coscheduling}], disabled: [{name: "*"}]}}
`

// startGangSchedulers runs Volcano's scheduler, as its chart configures it, and coscheduling. Neither needs its controllers for a PodGroup that is given.
func (p *Plane) startGangSchedulers() error {
	sources, err := p.sources("schedulers")
	if err != nil {
		return err
	}
	return errors.Join(
		p.install(nil, sources[0]+"/config/crd/volcano/bases/*.yaml", sources[1]+"/config/crd/bases/*podgroups.yaml"),
		p.awaitKind("scheduling.volcano.sh/v1beta1", "Queue"), p.awaitKind("scheduling.volcano.sh/v1beta1", "PodGroup"), p.awaitKind("scheduling.x-k8s.io/v1alpha1", "PodGroup"),
		os.WriteFile(p.path("coscheduling.yaml"), fmt.Appendf(nil, coschedulingConfig, p.Kubeconfig()), 0o600),
		p.spawn("volcano", filepath.Join(p.Bin, "schedulers", "scheduler"), nil, "--kubeconfig="+p.Kubeconfig(), "--leader-elect=false",
			"--scheduler-conf="+sources[0]+"/installer/helm/chart/volcano/config/volcano-scheduler.conf"),
		p.spawn("coscheduling", filepath.Join(p.Bin, "schedulers", "coscheduling"), nil, "--config="+p.path("coscheduling.yaml"), "--secure-port=0"))
}

// startKubeflow runs the controllers of MPIJob and PyTorchJob. Neither needs a webhook.
func (p *Plane) startKubeflow() error {
	sources, err := p.sources("kubeflow")
	if err != nil {
		return err
	}
	return errors.Join(
		p.install(nil, sources[0]+"/manifests/base/kubeflow.org_mpijobs.yaml", sources[1]+"/manifests/base/crds/kubeflow.org_pytorchjobs.yaml"),
		p.awaitKind("kubeflow.org/v2beta1", "MPIJob"), p.awaitKind("kubeflow.org/v1", "PyTorchJob"),
		p.spawn("mpi-operator", filepath.Join(p.Bin, "kubeflow", "mpi-operator"), nil, "--lock-namespace=default", "--kube-api-qps=500", "--kube-api-burst=1000"),
		p.spawn("pytorch", filepath.Join(p.Bin, "kubeflow", "pytorch"), nil))
}
