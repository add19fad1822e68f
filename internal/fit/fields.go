package fit

import (
	"reflect"
	"slices"
	"strings"

	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/doubt"
)

// This file lists the fields of a pod's spec that are understood: they are counted, raise a doubt of their own, or
// have no bearing on scheduling. Any other field is a doubt, so a release of Kubernetes that adds one cannot make a count wrong in silence.

// fields is those of one mapping, or of each item in a list. All is understood below one without an entry of its own.
type fields map[string]fields

// with returns the fields, and those in a list of names.
func (f fields) with(names string) fields {
	for _, name := range strings.Fields(names) {
		f[name] = nil
	}
	return f
}

var (
	resourceFields  = fields{}.with("limits requests claims")
	containerFields = fields{
		"resources": resourceFields,
		"ports":     fields{}.with("name hostPort containerPort protocol hostIP"),
	}.with(`name image command args workingDir envFrom env resizePolicy restartPolicy restartPolicyRules volumeMounts volumeDevices
		livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy imagePullPolicy securityContext stdin stdinOnce tty`)

	// A disk that a pod names without a claim, such as awsElasticBlockStore, is left out on purpose.
	volumeFields = fields{
		"persistentVolumeClaim": fields{}.with("claimName readOnly"),
		"ephemeral": {"volumeClaimTemplate": fields{
			"spec": fields{}.with("accessModes resources storageClassName volumeMode dataSource dataSourceRef volumeAttributesClassName"),
		}.with("metadata")},
	}.with("name hostPath emptyDir gitRepo secret nfs glusterfs cephfs downwardAPI azureFile configMap projected csi image")

	requirementFields = fields{}.with("key operator values")
	selectorFields    = fields{"matchExpressions": requirementFields}.with("matchLabels")
	podTermsFields    = fields{
		required: fields{"labelSelector": selectorFields, "namespaceSelector": selectorFields}.with("namespaces topologyKey matchLabelKeys mismatchLabelKeys"),
	}.with(preferred)
	affinityFields = fields{
		"nodeAffinity":    fields{required: {"nodeSelectorTerms": {"matchExpressions": requirementFields, "matchFields": requirementFields}}}.with(preferred),
		"podAffinity":     podTermsFields,
		"podAntiAffinity": podTermsFields,
	}

	podFields = fields{
		"containers":     containerFields,
		"initContainers": containerFields,
		"volumes":        volumeFields,
		"affinity":       affinityFields,
		"resources":      resourceFields,
		"tolerations":    fields{}.with("key operator value effect tolerationSeconds"),
		"topologySpreadConstraints": fields{"labelSelector": selectorFields}.
			with("maxSkew topologyKey whenUnsatisfiable minDomains nodeAffinityPolicy nodeTaintsPolicy matchLabelKeys"),
	}.with(`nodeSelector hostNetwork priorityClassName priority preemptionPolicy runtimeClassName overhead
		nodeName schedulerName schedulingGates resourceClaims
		ephemeralContainers restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy dnsConfig serviceAccountName serviceAccount
		automountServiceAccountToken hostPID hostIPC hostUsers shareProcessNamespace securityContext imagePullSecrets hostname hostnameOverride subdomain
		setHostnameAsFQDN hostAliases readinessGates enableServiceLinks os`)
)

const (
	required  = "requiredDuringSchedulingIgnoredDuringExecution"
	preferred = "preferredDuringSchedulingIgnoredDuringExecution"
)

// DoubtsOfFields returns one for each field that is set in a pod's spec, and is not understood. The spec is
// of any type, or unstructured. Beside the pod's it may have the fields of its kind.
func DoubtsOfFields(spec reflect.Value, ofKind []string) (doubts doubt.List) {
	unknown := podFields.unknownIn(spec)
	slices.Sort(unknown)
	for _, name := range unknown {
		if path := "spec." + name; !slices.Contains(ofKind, name) {
			doubts.Add(doubt.Doubt{Direction: doubt.Either, Field: name, Cause: "the field " + path + " is not counted", Cure: "make sure that the scheduler can meet " + path})
		}
	}
	return doubts
}

// unknownIn returns paths that start below the value.
func (f fields) unknownIn(value reflect.Value) (paths []string) {
	switch value.Kind() {
	case reflect.Pointer, reflect.Interface:
		return f.unknownIn(value.Elem())
	case reflect.Slice:
		for i := range value.Len() {
			paths = append(paths, f.unknownIn(value.Index(i))...)
		}
	case reflect.Struct:
		for name, field := range decode.LayoutOf(value.Type()).Fields {
			if set := field.In(value); set.IsValid() && !set.IsZero() {
				paths = append(paths, f.unknownAt(name, set)...)
			}
		}
	case reflect.Map:
		entries, _ := value.Interface().(map[string]any)
		for name, entry := range entries {
			if entry != nil {
				paths = append(paths, f.unknownAt(name, reflect.ValueOf(entry))...)
			}
		}
	}
	return paths
}

func (f fields) unknownAt(name string, value reflect.Value) []string {
	below, known := f[name]
	if !known {
		return []string{name}
	}
	if below == nil {
		return nil
	}
	paths := below.unknownIn(value)
	for i := range paths {
		paths[i] = name + "." + paths[i]
	}
	return paths
}
