package placement

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// KnativeFlag is a key in Knative's config-features ConfigMap.
type KnativeFlag string

// SpreadFlag is the flag that any spread constraint needs on Knative.
const SpreadFlag KnativeFlag = "kubernetes.podspec-topologyspreadconstraints"

// EnabledIn reports whether the data of config-features lets the field through.
func (f KnativeFlag) EnabledIn(features map[string]string) bool {
	value := features[string(f)]
	return strings.EqualFold(value, "enabled") || strings.EqualFold(value, "allowed")
}

// KnativeFlags returns, in order, the flags that are off by default and that
// Knative needs to accept the pod spec. Without one, Knative refuses the Service;
// under KServe that refusal shows only as an event.
func KnativeFlags(spec *corev1.PodSpec) []KnativeFlag {
	if spec == nil {
		return nil
	}
	needed := map[KnativeFlag]bool{
		SpreadFlag:                                 len(spec.TopologySpreadConstraints) > 0,
		"kubernetes.podspec-affinity":              spec.Affinity != nil,
		"kubernetes.podspec-dnsconfig":             spec.DNSConfig != nil,
		"kubernetes.podspec-dnspolicy":             spec.DNSPolicy != "",
		"kubernetes.podspec-hostaliases":           len(spec.HostAliases) > 0,
		"kubernetes.podspec-hostipc":               spec.HostIPC,
		"kubernetes.podspec-hostnetwork":           spec.HostNetwork,
		"kubernetes.podspec-hostpid":               spec.HostPID,
		"kubernetes.podspec-init-containers":       len(spec.InitContainers) > 0,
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
		need("kubernetes.podspec-persistent-volume-claim", claim != nil)
		need("kubernetes.podspec-persistent-volume-write", claim != nil && !claim.ReadOnly)
		need("kubernetes.podspec-volumes-hostpath", volume.HostPath != nil)
		need("kubernetes.podspec-volumes-csi", volume.CSI != nil)
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, env := range container.Env {
			need("kubernetes.podspec-fieldref", env.ValueFrom != nil && (env.ValueFrom.FieldRef != nil || env.ValueFrom.ResourceFieldRef != nil))
		}
		for _, mount := range container.VolumeMounts {
			need("kubernetes.podspec-volumes-mount-propagation", mount.MountPropagation != nil)
		}
		security := container.SecurityContext
		need("kubernetes.containerspec-addcapabilities", security != nil && security.Capabilities != nil && len(security.Capabilities.Add) > 0)
	}
	slices.Sort(flags)
	return slices.Compact(flags)
}
