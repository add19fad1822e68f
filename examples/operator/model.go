package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
)

var groupVersion = schema.GroupVersion{Group: "serving.example.com", Version: "v1"}

// Model is the operator's own kind, which crd.yaml defines.
type Model struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   ModelSpec   `json:"spec"`
	Status ModelStatus `json:"status"`
}

// ModelSpec is a server whose pods take one GPU each.
type ModelSpec struct {
	Image string `json:"image"`
	// KServe has it run as an InferenceService, and not as a Deployment.
	KServe bool `json:"kserve,omitempty"`
	// Replicas is nil where an autoscaler has the count.
	Replicas       *int32            `json:"replicas,omitempty"`
	PodAnnotations map[string]string `json:"podAnnotations,omitempty"`
	// StepTimeout is how long a pod may take to get ready.
	StepTimeout metav1.Duration `json:"stepTimeout"`
}

// ModelStatus has the condition RolledOut.
type ModelStatus struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ModelList is a list of them.
type ModelList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []Model `json:"items"`
}

// DeepCopy is what controller-gen would write.
func (m *Model) DeepCopy() *Model {
	copied := *m
	m.DeepCopyInto(&copied.ObjectMeta)
	if m.Spec.Replicas != nil {
		copied.Spec.Replicas = ptr.To(*m.Spec.Replicas)
	}
	copied.Spec.PodAnnotations, copied.Status.Conditions = maps.Clone(m.Spec.PodAnnotations), slices.Clone(m.Status.Conditions)
	return &copied
}

// DeepCopyObject makes it a runtime.Object.
func (m *Model) DeepCopyObject() runtime.Object { return m.DeepCopy() }

// DeepCopyObject makes it a runtime.Object.
func (l *ModelList) DeepCopyObject() runtime.Object {
	copied := &ModelList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		copied.Items = append(copied.Items, *l.Items[i].DeepCopy())
	}
	return copied
}
