package config

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/spelling"
)

// clusterSection is the key cluster.
type clusterSection struct {
	Kubernetes      string `json:"kubernetes"`
	NodesCanBeAdded bool   `json:"nodesCanBeAdded"`
	DefaultMode     string `json:"defaultMode"`
	Kueue           string `json:"kueue"`
	Knative         struct {
		Version    string    `json:"version"`
		Autoscaler configMap `json:"autoscaler"`
		Deployment configMap `json:"deployment"`
		Features   configMap `json:"features"`
		Defaults   configMap `json:"defaults"`
		Network    configMap `json:"network"`
	} `json:"knative"`
	Istio struct {
		Version        string         `json:"version"`
		Inject         *bool          `json:"inject"`
		NativeSidecars *bool          `json:"nativeSidecars"`
		Resources      *fileResources `json:"resources"`
	} `json:"istio"`
	KServe struct {
		DefaultSuffix      bool           `json:"defaultSuffix"`
		Model              *fileResources `json:"modelResources"`
		StorageInitializer *fileResources `json:"storageInitializerResources"`
		Agent              *fileResources `json:"agentResources"`
	} `json:"kserve"`
}

func clusterOf(section any) (berth.Cluster, error) {
	var f clusterSection
	r := clusterReader{}
	r.Fail(decode.Settings(section, &f, field.NewPath("cluster"))...)
	cluster := berth.Cluster{
		Kubernetes: r.version("kubernetes", f.Kubernetes), NodesCanBeAdded: f.NodesCanBeAdded, Kueue: r.version("kueue", f.Kueue),
		Knative: berth.Knative{
			Version:    r.version("knative.version", f.Knative.Version),
			Autoscaler: r.data("autoscaler", f.Knative.Autoscaler),
			Deployment: r.data("deployment", f.Knative.Deployment),
			Features:   r.data("features", f.Knative.Features),
			Defaults:   r.data("defaults", f.Knative.Defaults),
			Network:    r.data("network", f.Knative.Network),
		},
		Istio: berth.Istio{
			Version: r.version("istio.version", f.Istio.Version),
			Inject:  f.Istio.Inject, NativeSidecars: f.Istio.NativeSidecars, Resources: f.Istio.Resources.ifGiven(),
		},
		KServe: berth.KServe{
			DefaultMode: r.mode(f.DefaultMode), DefaultSuffix: f.KServe.DefaultSuffix, ModelResources: f.KServe.Model.ifGiven(),
			StorageInitializerResources: f.KServe.StorageInitializer.ifGiven(), AgentResources: f.KServe.Agent.ifGiven(),
		},
	}
	r.checkFeatures(cluster.Knative.Features)
	if r.Err() == nil {
		r.Fail(check.Release("cluster.kubernetes", cluster.Kubernetes)...)
		r.Fail(new(predict.Cluster).Read(&cluster)...)
	}
	return check.Built(cluster, r.Problems)
}

// clusterReader collects the problems of the values that it reads.
type clusterReader struct{ check.Report }

func (r *clusterReader) version(key, text string) berth.Version {
	if text == "" {
		return berth.Version{}
	}
	version, err := berth.ParseVersion(text)
	r.Fail(check.Parsed(field.NewPath("cluster", key), text, err)...)
	return version
}

func (r *clusterReader) mode(text string) berth.Mode {
	if text == "" {
		return ""
	}
	mode, err := berth.ParseMode(string(spelling.Word(berth.Mode(text), berth.Serverless, "Knative", berth.RawDeployment, "Standard", berth.ModelMesh)))
	r.Fail(check.Parsed(field.NewPath("cluster", "defaultMode"), text, err)...)
	return mode
}

var camelHump = regexp.MustCompile(`([a-z])([A-Z])`)

// data spells a ConfigMap's keys as Knative does: in lower case with dashes, but for the old ones of queue-proxy.
func (r *clusterReader) data(section string, written configMap) (data map[string]string) {
	for _, key := range sorted.Keys(written) {
		name := strings.ReplaceAll(key, "_", "-")
		if !strings.Contains(name, "-") {
			name = camelHump.ReplaceAllString(name, "$1-$2")
		}
		name = strings.ToLower(name)
		if strings.HasPrefix(key, "queueSidecar") {
			name = key
		}
		if _, repeated := data[name]; repeated {
			r.Forbid(field.NewPath("cluster", "knative", section).Key(key), name+" is set twice, in two spellings")
		}
		slab.Put(&data, name, string(written[key]))
	}
	return data
}

func (r *clusterReader) checkFeatures(features map[string]string) {
	for _, name := range sorted.Keys(features) {
		if flag := features[name]; flag == "true" || flag == "false" {
			r.Fail(field.Invalid(field.NewPath("cluster", "knative", "features").Key(name), flag, "Knative ignores this; write enabled, allowed or disabled"))
		}
	}
}
