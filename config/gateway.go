package config

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/sidecar"
)

// gatewaySection is the key gateway.
type gatewaySection struct {
	Resources   fileResources `json:"resources"`
	MinReplicas *int          `json:"minReplicas"`
	MaxReplicas *int          `json:"maxReplicas"`
	CPUTarget   *int          `json:"cpuTarget"`
	OnePerNode  string        `json:"onePodPerNode"`
	Nodes       int           `json:"nodes"`
}

// gatewayKeys has the keys for those of the builder's inputs that have other names.
var gatewayKeys = map[string]string{"replicas.fewest": "minReplicas", "replicas.most": "maxReplicas", "replicas": "maxReplicas"}

func gatewayOf(section any) (*sidecar.Gateway, error) {
	if section == nil {
		return nil, nil
	}
	var f gatewaySection
	var report check.Report
	report.Fail(decode.Settings(section, &f, field.NewPath("gateway"))...)
	builder := sidecar.NewGateway().Resources(f.Resources.requirements())
	if f.MinReplicas != nil || f.MaxReplicas != nil {
		builder = builder.Replicas(ptr.Deref(f.MinReplicas, 1), ptr.Deref(f.MaxReplicas, 0))
	}
	if f.CPUTarget != nil {
		builder = builder.CPUTarget(*f.CPUTarget)
	}
	onePerNode := spelling.Word(f.OnePerNode, "prefer", "require")
	switch onePerNode {
	case "":
	case "prefer":
		builder = builder.PreferOnePodPerNode()
	case "require":
		builder = builder.RequireOnePodPerNode(f.Nodes)
	default:
		report.Fail(check.OneOf("gateway.onePodPerNode", onePerNode, "prefer", "require")...)
	}
	if f.Nodes != 0 && onePerNode != "require" {
		report.Forbid(field.NewPath("gateway", "nodes"), "it counts only under onePodPerNode: require")
	}
	if err := report.Err(); err != nil {
		return nil, err
	}
	gateway, err := builder.Build()
	return &gateway, inSection(field.NewPath("gateway"), err, gatewayKeys)
}

func authCacheOf(section any) ([]corev1.EnvVar, error) {
	var f struct {
		Lifetime string `json:"lifetime"`
	}
	path := field.NewPath("authCache")
	if problems := decode.Settings(section, &f, path); section == nil || len(problems) > 0 {
		return nil, check.Error(problems...)
	}
	lifetime, err := time.ParseDuration(f.Lifetime)
	if err != nil {
		return nil, check.Error(field.Invalid(path.Child("lifetime"), f.Lifetime, "must be a duration with its unit, such as 5m"))
	}
	environment, err := sidecar.AuthCache(lifetime)
	return environment, inSection(path, err, nil)
}
