package sidecar

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/tree"
)

// configMap is a ConfigMap's data, whose values need no quotes in the settings.
type configMap map[string]unquoted

type unquoted string

func (u *unquoted) UnmarshalJSON(data []byte) error {
	if data[0] == '[' || data[0] == '{' {
		return errors.New("must be a text, as in the ConfigMap")
	} else if json.Unmarshal(data, (*string)(u)) != nil {
		*u = unquoted(data)
	}
	return nil
}

var camelHump = regexp.MustCompile(`([a-z])([A-Z])`)

// data spells the keys as Knative does: in lower case with dashes, but for the old ones of queue-proxy.
func (c configMap) data(path *field.Path, problems *field.ErrorList) (data map[string]string) {
	for _, key := range tree.SortedKeys(c) {
		name := strings.ReplaceAll(key, "_", "-")
		if !strings.Contains(name, "-") {
			name = camelHump.ReplaceAllString(name, "$1-$2")
		}
		if name = strings.ToLower(name); strings.HasPrefix(key, "queueSidecar") {
			name = key
		}
		if _, repeated := data[name]; repeated {
			*problems = append(*problems, field.Forbidden(path.Key(key), name+" is set twice, in two spellings"))
		}
		slab.Put(&data, name, string(c[key]))
	}
	return data
}

// inSettings turns the paths of [ClusterBuilder.Build] into those of the settings.
var inSettings = strings.NewReplacer("config-", "cluster.knative.", "sidecar.istio.", "cluster.istio.", "modelResources", "cluster.kserve.modelResources",
	"storageInitializerResources", "cluster.kserve.storageInitializerResources", "agentResources", "cluster.kserve.agentResources")

// ClusterFromSettings starts from the key cluster. Build reports what is wrong with it.
func ClusterFromSettings(settings berth.Settings) (b ClusterBuilder) {
	var knative struct {
		Version    string    `json:"version"`
		Autoscaler configMap `json:"autoscaler"`
		Deployment configMap `json:"deployment"`
		Features   configMap `json:"features"`
		Defaults   configMap `json:"defaults"`
		Network    configMap `json:"network"`
	}
	var istio struct {
		Version        string         `json:"version"`
		Inject         *bool          `json:"inject"`
		NativeSidecars bool           `json:"nativeSidecars"`
		Resources      *fileResources `json:"resources"`
	}
	var kserve struct {
		Model              *fileResources `json:"modelResources"`
		StorageInitializer *fileResources `json:"storageInitializerResources"`
		Agent              *fileResources `json:"agentResources"`
	}
	path := field.NewPath("cluster")
	sections, problems := tree.SplitSettings(settings)
	problems = slices.Concat(problems, tree.DecodeSettings(sections.Cluster.Knative, &knative, path.Child("knative")),
		tree.DecodeSettings(sections.Cluster.Istio, &istio, path.Child("istio")), tree.DecodeSettings(sections.Cluster.KServe, &kserve, path.Child("kserve")))
	b.knativeVersion, b.istioVersion = check.VersionAt("cluster.knative.version", knative.Version, &problems), check.VersionAt("cluster.istio.version", istio.Version, &problems)
	data := func(c configMap, name string) map[string]string {
		return c.data(path.Child("knative", name), &problems)
	}
	b.autoscaler, b.deployment, b.features = data(knative.Autoscaler, "autoscaler"), data(knative.Deployment, "deployment"), data(knative.Features, "features")
	b.defaults, b.network = data(knative.Defaults, "defaults"), data(knative.Network, "network")
	for _, name := range tree.SortedKeys(b.features) {
		if flag := b.features[name]; flag == "true" || flag == "false" {
			problems = append(problems, field.Invalid(path.Child("knative", "features").Key(name), flag, "Knative ignores this; write enabled, allowed or disabled"))
		}
	}
	b.noIstio, b.nativeSidecars = istio.Inject != nil && !*istio.Inject, istio.NativeSidecars
	given := func(r *fileResources) *corev1.ResourceRequirements {
		if r == nil {
			return nil
		}
		return ptr.To(r.requirements())
	}
	b.istio, b.model, b.storageInitializer, b.agent = given(istio.Resources), given(kserve.Model), given(kserve.StorageInitializer), given(kserve.Agent)
	if len(problems) > 0 {
		return ClusterBuilder{problems: problems}
	}
	_, err := b.Build()
	for _, problem := range check.Problems(err) {
		problem.Field = inSettings.Replace(problem.Field)
		b.problems = append(b.problems, problem)
	}
	return b
}

// GatewayFromSettings starts from the key gateway. Build reports what is wrong with it.
func GatewayFromSettings(settings berth.Settings) (b GatewayBuilder) {
	var f struct {
		Resources   fileResources `json:"resources"`
		MinReplicas *int          `json:"minReplicas"`
		MaxReplicas *int          `json:"maxReplicas"`
		CPUTarget   *int          `json:"cpuTarget"`
		OnePerNode  string        `json:"onePodPerNode"`
		Nodes       int           `json:"nodes"`
	}
	sections, problems := tree.SplitSettings(settings)
	problems = append(problems, tree.DecodeSettings(sections.Gateway, &f, field.NewPath("gateway"))...)
	if b = b.Resources(f.Resources.requirements()); f.MinReplicas != nil || f.MaxReplicas != nil {
		b = b.Replicas(ptr.Deref(f.MinReplicas, 1), ptr.Deref(f.MaxReplicas, 0))
	}
	if f.CPUTarget != nil {
		b = b.CPUTarget(*f.CPUTarget)
	}
	switch f.OnePerNode = tree.Word(f.OnePerNode, "prefer", "require"); f.OnePerNode {
	case "prefer":
		b = b.PreferOnePodPerNode()
	case "require":
		b = b.RequireOnePodPerNode(f.Nodes)
	case "":
	default:
		problems = append(problems, check.OneOf("gateway.onePodPerNode", f.OnePerNode, "prefer", "require")...)
	}
	if f.Nodes != 0 && f.OnePerNode != "require" {
		problems = append(problems, field.Forbidden(field.NewPath("gateway", "nodes"), "it counts only under onePodPerNode: require"))
	}
	if _, err := b.Build(); len(problems) == 0 {
		keys := strings.NewReplacer("replicas.fewest", "minReplicas", "replicas.most", "maxReplicas", "replicas", "maxReplicas")
		for _, problem := range check.Problems(err) {
			problem.Field = "gateway." + keys.Replace(problem.Field)
			problems = append(problems, problem)
		}
	}
	b.problems = problems
	return b
}
