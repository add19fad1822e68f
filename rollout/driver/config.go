package driver

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/config"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/platform"
)

const kserveConfig = "inferenceservice-config"

var configMaps = object.CoreKind("ConfigMap").Resource()

// knativeConfigs returns where the data of each of Knative's ConfigMaps goes.
func knativeConfigs(knative *berth.Knative) map[string]*map[string]string {
	return map[string]*map[string]string{
		"config-autoscaler": &knative.Autoscaler, "config-network": &knative.Network, "config-deployment": &knative.Deployment,
		"config-features": &knative.Features, "config-defaults": &knative.Defaults,
	}
}

// platformConfig is the platforms' settings, as they were when a call began.
type platformConfig struct {
	cluster  berth.Cluster
	findings berth.Findings
}

func (d *Driver) readConfig(ctx context.Context, desired []*workload.Workload, settings *config.Config) (platformConfig, error) {
	c := platformConfig{cluster: d.options.Cluster}
	if settings != nil && c.cluster.IsZero() {
		c.cluster = settings.Cluster
	}
	if c.cluster.KServe.DefaultMode == "" && slices.ContainsFunc(desired, platform.NeedsDefaultMode) {
		if err := d.readMode(ctx, &c); err != nil {
			return c, err
		}
	}
	onKnative := func(w *workload.Workload) bool { return platform.RunsOnKnative(w, c.cluster.KServe.DefaultMode) }
	if !slices.ContainsFunc(desired, onKnative) {
		return c, nil
	}
	err := d.readKnative(ctx, &c)
	return c, err
}

func (d *Driver) readMode(ctx context.Context, c *platformConfig) error {
	configMap, err := d.client.Get(ctx, configMaps, d.options.KServeNamespace, kserveConfig)
	if kube.IsWithheld(err) {
		c.noteUnread("options.KServeNamespace", d.options.KServeNamespace, kserveConfig, "a service that names no mode is taken to be Serverless")
		return nil
	} else if err != nil {
		return err
	}
	var deploy struct {
		Mode string `json:"defaultDeploymentMode"`
	}
	// KServe itself does not start on one that is malformed.
	if text, _, _ := unstructured.NestedString(configMap.Object, "data", "deploy"); json.Unmarshal([]byte(text), &deploy) == nil && deploy.Mode != "" {
		c.cluster.KServe.DefaultMode, err = berth.ParseMode(deploy.Mode)
	}
	return err
}

func (d *Driver) readKnative(ctx context.Context, c *platformConfig) error {
	knative := &c.cluster.Knative
	places := knativeConfigs(knative)
	var unread []string
	for _, name := range sorted.Keys(places) {
		configMap, err := d.client.Get(ctx, configMaps, d.options.KnativeNamespace, name)
		if kube.IsWithheld(err) {
			unread = append(unread, name)
			continue
		} else if err != nil {
			return err
		}
		*places[name], _, _ = unstructured.NestedStringMap(configMap.Object, "data")
		if knative.Version == (berth.Version{}) {
			knative.Version, _ = berth.ParseVersion(configMap.GetLabels()["app.kubernetes.io/version"]) // A build from source has none.
		}
	}
	if unread != nil {
		c.noteUnread("options.KnativeNamespace", d.options.KnativeNamespace, strings.Join(unread, ", "), "options.Cluster stands in, or else Knative's defaults")
	}
	return nil
}

func (c *platformConfig) noteUnread(field, namespace, names, effect string) {
	c.findings = append(c.findings, berth.Finding{
		Code: rollout.CodeNotRead, Field: field, Message: fmt.Sprintf("%s in %s could not be read, so %s", names, namespace, effect), Cure: "allow getting the ConfigMaps there, or name the right namespace",
	})
}
