package rollouttest

import (
	"encoding/json"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These are Knative's and KServe's types, as far as they matter here. Importing theirs would compile both projects.

type service struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Template revisionTemplate `json:"template"`
		Traffic  []target         `json:"traffic,omitempty"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration int64      `json:"observedGeneration,omitempty"`
		Conditions         conditions `json:"conditions,omitempty"`
		LatestCreated      string     `json:"latestCreatedRevisionName,omitempty"`
		LatestReady        string     `json:"latestReadyRevisionName,omitempty"`
		Traffic            []target   `json:"traffic,omitempty"`
		URL                string     `json:"url,omitempty"`
	} `json:"status"`
}

type revisionTemplate struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              revisionSpec `json:"spec"`
}

type revisionSpec struct {
	corev1.PodSpec       `json:",inline"`
	ContainerConcurrency *int64 `json:"containerConcurrency,omitempty"`
	Timeout              *int64 `json:"timeoutSeconds,omitempty"`
	ResponseStartTimeout *int64 `json:"responseStartTimeoutSeconds,omitempty"`
	IdleTimeout          *int64 `json:"idleTimeoutSeconds,omitempty"`
}

type target struct {
	Tag            string `json:"tag,omitempty"`
	RevisionName   string `json:"revisionName,omitempty"`
	LatestRevision bool   `json:"latestRevision"`
	Percent        int    `json:"percent"`
}

type revision struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              revisionSpec `json:"spec"`
	Status            struct {
		Conditions conditions `json:"conditions,omitempty"`
		// Initialised says that it has had its first pods, and Crashed that none has been ready since one was seen to crash.
		Initialised bool `json:"-"`
		Crashed     bool `json:"-"`
	} `json:"status"`
}

type inferenceService struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              map[string]*component `json:"spec"`
	Status            struct {
		Conditions     conditions                 `json:"conditions,omitempty"`
		Components     map[string]componentStatus `json:"components,omitempty"`
		URL            string                     `json:"url,omitempty"`
		DeploymentMode string                     `json:"deploymentMode,omitempty"`
	} `json:"status"`
}

type component struct {
	corev1.PodSpec       `json:",inline"`
	frameworks           `json:",inline"`
	Labels               map[string]string          `json:"labels,omitempty"`
	Annotations          map[string]string          `json:"annotations,omitempty"`
	MinReplicas          *int32                     `json:"minReplicas,omitempty"`
	MaxReplicas          int32                      `json:"maxReplicas,omitempty"`
	Canary               *int                       `json:"canaryTrafficPercent,omitempty"`
	Strategy             *appsv1.DeploymentStrategy `json:"deploymentStrategy,omitempty"`
	ContainerConcurrency *int64                     `json:"containerConcurrency,omitempty"`
	Timeout              *int64                     `json:"timeout,omitempty"`
	ScaleTarget          *int32                     `json:"scaleTarget,omitempty"`
	ScaleMetric          string                     `json:"scaleMetric,omitempty"`
	ScaleMetricType      string                     `json:"scaleMetricType,omitempty"`
	AutoScaling          json.RawMessage            `json:"autoScaling,omitempty"`
	Logger               json.RawMessage            `json:"logger,omitempty"`
	Batcher              json.RawMessage            `json:"batcher,omitempty"`
	StorageURIs          json.RawMessage            `json:"storageUris,omitempty"`
}

type frameworks struct {
	Model       *model `json:"model,omitempty"`
	SKLearn     *model `json:"sklearn,omitempty"`
	XGBoost     *model `json:"xgboost,omitempty"`
	Tensorflow  *model `json:"tensorflow,omitempty"`
	PyTorch     *model `json:"pytorch,omitempty"`
	Triton      *model `json:"triton,omitempty"`
	ONNX        *model `json:"onnx,omitempty"`
	HuggingFace *model `json:"huggingface,omitempty"`
	PMML        *model `json:"pmml,omitempty"`
	LightGBM    *model `json:"lightgbm,omitempty"`
	Paddle      *model `json:"paddle,omitempty"`
}

type model struct {
	corev1.Container `json:",inline"`
	Format           map[string]string `json:"modelFormat,omitempty"`
	Runtime          string            `json:"runtime,omitempty"`
	RuntimeVersion   string            `json:"runtimeVersion,omitempty"`
	Protocol         string            `json:"protocolVersion,omitempty"`
	StorageURI       string            `json:"storageUri,omitempty"`
	Storage          json.RawMessage   `json:"storage,omitempty"`
}

type componentStatus struct {
	LatestCreated string `json:"latestCreatedRevision,omitempty"`
	LatestReady   string `json:"latestReadyRevision,omitempty"`
	RolledOut     string `json:"latestRolledoutRevision,omitempty"`
	Previous      string `json:"previousRolledoutRevision,omitempty"`
}

type condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

type conditions []condition

func (cs conditions) get(kind string) condition {
	if at := slices.IndexFunc(cs, func(c condition) bool { return c.Type == kind }); at >= 0 {
		return cs[at]
	}
	return condition{}
}

func (cs conditions) hold(kind string) bool { return cs.get(kind).Status == "True" }

// conditionOf returns one that is true, or else has the other status and the reason.
func conditionOf(kind string, holds bool, otherwise, reason string) condition {
	if holds {
		return condition{Type: kind, Status: "True"}
	}
	return condition{Type: kind, Status: otherwise, Reason: reason}
}
