package plane

import (
	"crypto/rand"
	"errors"
	"net"
	"os"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// certDir is where controller-runtime looks, below TMPDIR. One certificate serves every server.
const certDir = "k8s-webhook-server/serving-certs"

func (p *Plane) writeCredentials() error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	if err != nil {
		return err
	}
	p.certificate = certificate
	token := rand.Text()
	config := api.Config{
		Clusters:       map[string]*api.Cluster{"plane": {Server: "https://127.0.0.1:6443", CertificateAuthorityData: certificate}},
		AuthInfos:      map[string]*api.AuthInfo{"admin": {Token: token}},
		Contexts:       map[string]*api.Context{"plane": {Cluster: "plane", AuthInfo: "admin"}},
		CurrentContext: "plane",
	}
	return errors.Join(
		os.MkdirAll(p.path(certDir), 0o700),
		os.WriteFile(p.path(certDir, "tls.crt"), certificate, 0o600),
		os.WriteFile(p.path(certDir, "tls.key"), key, 0o600),
		os.WriteFile(p.path("tokens.csv"), []byte(token+",admin,admin,system:masters\n"), 0o600),
		clientcmd.WriteToFile(config, p.Kubeconfig()))
}

func (p *Plane) startKubernetes() (err error) {
	crt, key := p.path(certDir, "tls.crt"), p.path(certDir, "tls.key")
	if err := errors.Join(
		p.spawn("etcd", "etcd", nil, "--data-dir", p.path("etcd"), "--unsafe-no-fsync", "--listen-client-urls", "http://127.0.0.1:2379",
			"--advertise-client-urls", "http://127.0.0.1:2379", "--listen-peer-urls", "http://127.0.0.1:2380"),
		p.spawn("kube-apiserver", "kube-apiserver", nil, "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1", "--advertise-address=192.0.2.1",
			"--tls-cert-file="+crt, "--tls-private-key-file="+key, "--token-auth-file="+p.path("tokens.csv"), "--authorization-mode=RBAC",
			"--service-account-issuer=https://plane.invalid", "--service-account-key-file="+key, "--service-account-signing-key-file="+key,
			"--service-cluster-ip-range=198.19.0.0/16", "--endpoint-reconciler-type=none", "--enable-priority-and-fairness=false",
			"--max-requests-inflight=0", "--max-mutating-requests-inflight=0", "--allow-privileged",
			// PodNodeSelector keeps each test's pods on that test's nodes.
			"--enable-admission-plugins=PodNodeSelector"+map[bool]string{true: ",ExtendedResourceToleration"}[p.Batch], "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"),
	); err != nil {
		return err
	}
	if p.rest, err = clientcmd.BuildConfigFromFlags("", p.Kubeconfig()); err != nil {
		return err
	}
	p.rest.QPS, p.rest.WarningHandler = -1, rest.NoWarnings{}
	if p.kube, err = kubernetes.NewForConfig(p.rest); err != nil {
		return err
	}
	if err := p.await("the API server", func() error { return p.kube.RESTClient().Get().AbsPath("/readyz").Do(p.ctx).Error() }); err != nil {
		return err
	}
	p.client, err = client.New(p.rest, client.Options{})
	return err
}

// startControllers comes after the CRDs, so that the garbage collector knows them at once.
func (p *Plane) startControllers() error {
	common := []string{"--kubeconfig=" + p.Kubeconfig(), "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"}
	return errors.Join(
		p.spawn("kube-controller-manager", "kube-controller-manager", nil, append(common, "--horizontal-pod-autoscaler-sync-period=2s",
			"--controllers=deployment,replicaset,statefulset,job,garbagecollector,resourcequota,endpoint,endpointslice,endpointslicemirroring,namespace,serviceaccount,horizontalpodautoscaling,disruption,resource-claim-controller,ephemeral-volume,"+
				"persistentvolume-binder,attachdetach,pvc-protection,pv-protection")...),
		p.spawn("kube-scheduler", "kube-scheduler", nil, common...))
}
