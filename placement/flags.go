package placement

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
)

// KnativeFlag is a key in Knative's config-features ConfigMap.
type KnativeFlag string

// SpreadFlag is the flag that any spread constraint needs on Knative.
const SpreadFlag KnativeFlag = "kubernetes.podspec-topologyspreadconstraints"

// EnabledIn reports whether the data of config-features lets the field through.
func (f KnativeFlag) EnabledIn(features map[string]string) bool {
	value := features[string(f)]
	return strings.EqualFold(value, "enabled") || strings.EqualFold(value, "allowed") && !slices.Contains(onlyIfEnabled, f)
}

const (
	imageVolumeFlag    KnativeFlag = "kubernetes.podspec-volumes-image"
	initContainersFlag KnativeFlag = "kubernetes.podspec-init-containers"
	claimFlag          KnativeFlag = "kubernetes.podspec-persistent-volume-claim"
	writeFlag          KnativeFlag = "kubernetes.podspec-persistent-volume-write"
	hostPathFlag       KnativeFlag = "kubernetes.podspec-volumes-hostpath"
	csiFlag            KnativeFlag = "kubernetes.podspec-volumes-csi"
	ephemeralFlag      KnativeFlag = "kubernetes.podspec-volumes-ephemeral"
	propagationFlag    KnativeFlag = "kubernetes.podspec-volumes-mount-propagation"
	capabilitiesFlag   KnativeFlag = "kubernetes.containerspec-addcapabilities"
	probingFlag        KnativeFlag = "multi-container-probing"
)

// onlyIfEnabled are the flags for which Knative takes "allowed" as off.
var onlyIfEnabled = []KnativeFlag{initContainersFlag, claimFlag, writeFlag, hostPathFlag, csiFlag, ephemeralFlag, imageVolumeFlag, propagationFlag, capabilitiesFlag, probingFlag}

// KnativeFlags returns, in order, the flags that are off by default and that Knative needs to accept a serving workload's pods.
// Without one, Knative refuses the Service. Under KServe that refusal shows only as an event. Call it after [Apply].
func KnativeFlags(obj runtime.Object, options berth.Options) ([]KnativeFlag, error) {
	v, err := open(obj, options)
	if err != nil {
		return nil, err
	}
	var flags []KnativeFlag
	for _, t := range v.chosen {
		if t.Mode != berth.Serverless {
			continue
		}
		pod := t.Made()
		pod.NodeSelector, pod.Affinity = t.Scheduled(pod.NodeSelector, pod.Affinity)
		flags = slices.Concat(flags, flagsOfPod(pod), flagsOfStorage(t))
		// The linked types may lack this field.
		for _, volume := range t.Spec.Field("volumes").Items() {
			if volume.Field("image").Exists() {
				flags = append(flags, imageVolumeFlag)
			}
		}
	}
	slices.Sort(flags)
	return check.Built(slices.Compact(flags), v.Problems)
}

func flagsOfPod(spec *corev1.PodSpec) []KnativeFlag {
	needed := map[KnativeFlag]bool{
		SpreadFlag:                                 len(spec.TopologySpreadConstraints) > 0,
		"kubernetes.podspec-affinity":              spec.Affinity != nil,
		"kubernetes.podspec-dnsconfig":             spec.DNSConfig != nil,
		"kubernetes.podspec-dnspolicy":             spec.DNSPolicy != "",
		"kubernetes.podspec-hostaliases":           len(spec.HostAliases) > 0,
		"kubernetes.podspec-hostipc":               spec.HostIPC,
		"kubernetes.podspec-hostnetwork":           spec.HostNetwork,
		"kubernetes.podspec-hostpid":               spec.HostPID,
		initContainersFlag:                         len(spec.InitContainers) > 0,
		"kubernetes.podspec-nodeselector":          len(spec.NodeSelector) > 0,
		"kubernetes.podspec-priorityclassname":     spec.PriorityClassName != "",
		"kubernetes.podspec-runtimeclassname":      spec.RuntimeClassName != nil,
		"kubernetes.podspec-schedulername":         spec.SchedulerName != "",
		"kubernetes.podspec-securitycontext":       spec.SecurityContext != nil,
		"kubernetes.podspec-shareprocessnamespace": spec.ShareProcessNamespace != nil,
		"kubernetes.podspec-tolerations":           len(spec.Tolerations) > 0,
	}
	var flags []KnativeFlag
	need := func(flag KnativeFlag, used bool) {
		if used {
			flags = append(flags, flag)
		}
	}
	for flag, used := range needed {
		need(flag, used)
	}
	for _, volume := range spec.Volumes {
		claim := volume.PersistentVolumeClaim
		need(claimFlag, claim != nil)
		need(writeFlag, claim != nil && !claim.ReadOnly)
		need(hostPathFlag, volume.HostPath != nil)
		need(csiFlag, volume.CSI != nil)
		need(ephemeralFlag, volume.Ephemeral != nil)
	}
	for _, container := range spec.Containers {
		// Of several, the one with a port serves.
		isSidecar := len(spec.Containers) > 1 && len(container.Ports) == 0
		need(probingFlag, isSidecar && cmp.Or(container.LivenessProbe, container.ReadinessProbe, container.StartupProbe) != nil)
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, env := range container.Env {
			need("kubernetes.podspec-fieldref", env.ValueFrom != nil && (env.ValueFrom.FieldRef != nil || env.ValueFrom.ResourceFieldRef != nil))
		}
		for _, mount := range container.VolumeMounts {
			need(propagationFlag, mount.MountPropagation != nil)
		}
		security := container.SecurityContext
		need(capabilitiesFlag, security != nil && security.Capabilities != nil && len(security.Capabilities.Add) > 0)
	}
	return flags
}

// flagsOfStorage has those for storageUris, which KServe turns into parts of the Knative Service. A single storageUri reaches only the pod.
func flagsOfStorage(t workload.Template) (flags []KnativeFlag) {
	for _, uri := range t.StorageURIs() {
		if workload.IsClaimURI(uri) {
			flags = append(flags, claimFlag, writeFlag) // Only the mount is read-only, and not the volume.
		} else {
			flags = append(flags, initContainersFlag)
		}
	}
	return flags
}
