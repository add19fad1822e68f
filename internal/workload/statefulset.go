package workload

import (
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
)

// StatefulSet has one template, whose pods are replaced one by one from the top, down to a partition.
var StatefulSet = &Kind{
	Kind:      object.Kind{APIVersion: "apps/v1", Name: "StatefulSet", GoPackage: "api/apps/v1"},
	templates: func(w *Workload, _ Options) []Template { return []Template{selectedTemplate(w)} },
	place:     plainPlace, stockDefaults: podDefaults, shape: podShape,
	Update: &Update{
		Strategy: "updateStrategy", Rolling: "rollingUpdate", RevisionLabel: appsv1.StatefulSetRevisionLabel, NewestRevision: "updateRevision",
		Immutable: map[string]any{"selector": nil, "serviceName": nil, "podManagementPolicy": "OrderedReady", "volumeClaimTemplates": nil},
		Owns:      func(name string, pod *corev1.Pod) bool { return controlledBy(pod, "StatefulSet", name) },
		Ordinal: func(set *object.Doc, pod *corev1.Pod) int {
			ordinal, _ := strconv.Atoi(pod.Name[strings.LastIndexByte(pod.Name, '-')+1:]) // The controller names them.
			return ordinal - set.Field("spec", "ordinals", "start").Int(0)
		},
	},
}
