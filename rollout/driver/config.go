package driver

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/tree"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/sidecar"
)

const kserveConfig = "inferenceservice-config"

var (
	configMaps     = object.CoreKind("ConfigMap").Resource()
	knativeConfigs = map[string]func(sidecar.ClusterBuilder, map[string]string) sidecar.ClusterBuilder{
		"config-autoscaler": sidecar.ClusterBuilder.KnativeAutoscaler, "config-network": sidecar.ClusterBuilder.KnativeNetwork,
		"config-deployment": sidecar.ClusterBuilder.KnativeDeployment, "config-features": sidecar.ClusterBuilder.KnativeFeatures,
		"config-defaults": sidecar.ClusterBuilder.KnativeDefaults,
	}
)

// config is the platforms' settings, as they were when a call began.
type config struct {
	cluster  sidecar.Cluster
	mode     berth.Mode
	findings berth.Findings
}

func (d *Driver) readConfig(ctx context.Context, desired []*workload.Workload) (c config, err error) {
	needsMode := func(w *workload.Workload) bool {
		return w.Kind == workload.InferenceService && !w.Annotations().Key(workload.ModeAnnotation).Exists()
	}
	if c.mode = d.options.DefaultMode; c.mode == "" && slices.ContainsFunc(desired, needsMode) {
		if err := d.readMode(ctx, &c); err != nil {
			return c, err
		}
	}
	cluster := d.options.Cluster
	if slices.ContainsFunc(desired, func(w *workload.Workload) bool {
		return w.Kind == workload.KnativeService || w.Kind == workload.InferenceService && workload.ModeOf(w.Doc, nil, c.mode) != berth.RawDeployment
	}) {
		if cluster, err = d.readKnative(ctx, &c); err != nil {
			return c, err
		}
	}
	c.cluster, err = cluster.Build()
	return c, err
}

func (d *Driver) readMode(ctx context.Context, c *config) error {
	configMap, err := d.api.get(ctx, configMaps, d.options.KServeNamespace, kserveConfig)
	if isWithheld(err) {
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
		c.mode, err = berth.ParseMode(deploy.Mode)
	}
	return err
}

func (d *Driver) readKnative(ctx context.Context, c *config) (sidecar.ClusterBuilder, error) {
	cluster, release := d.options.Cluster, d.options.Knative
	var unread []string
	for _, name := range tree.SortedKeys(knativeConfigs) {
		configMap, err := d.api.get(ctx, configMaps, d.options.KnativeNamespace, name)
		if isWithheld(err) {
			unread = append(unread, name)
			continue
		} else if err != nil {
			return cluster, err
		}
		data, _, _ := unstructured.NestedStringMap(configMap.Object, "data")
		if cluster = knativeConfigs[name](cluster, data); release == (berth.Version{}) {
			release, _ = berth.ParseVersion(configMap.GetLabels()["app.kubernetes.io/version"]) // A build from source has none.
		}
	}
	if unread != nil {
		c.noteUnread("options.KnativeNamespace", d.options.KnativeNamespace, strings.Join(unread, ", "), "options.Cluster stands in, or else Knative's defaults")
	}
	if release != (berth.Version{}) {
		cluster = cluster.Knative(release)
	}
	return cluster, nil
}

func (c *config) noteUnread(field, namespace, names, effect string) {
	c.findings = append(c.findings, berth.Finding{
		Code: rollout.CodeNotRead, Field: field, Message: fmt.Sprintf("%s in %s could not be read, so %s", names, namespace, effect), Cure: "allow getting the ConfigMaps there, or name the right namespace",
	})
}
