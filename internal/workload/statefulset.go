package workload

import (
	"reflect"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/object"
)

// StatefulSet has one template, whose pods are replaced one by one from the top, down to a partition.
var StatefulSet = &Kind{
	Kind:      object.Kind{APIVersion: "apps/v1", Name: "StatefulSet", GoPackage: "api/apps/v1"},
	serves:    true,
	GoType:    reflect.TypeFor[appsv1.StatefulSet](),
	templates: func(w *Workload, _ berth.Options) []Template { return []Template{selectedTemplate(w)} },
	place:     plainPlace, stockDefaults: podDefaults, shape: podShape,
	Update: &Update{
		Strategy: "updateStrategy", Rolling: "rollingUpdate", RevisionLabel: appsv1.StatefulSetRevisionLabel, NewestRevision: "updateRevision",
		Fixed:  []FixedField{{[]string{"ordinals", "start"}, "the controller would delete the pods outside the new range, whatever the partition"}},
		Claims: []string{"volumeClaimTemplates"},
		Owns:   func(name string, pod *corev1.Pod) bool { return controlledBy(pod, "StatefulSet", name) },
		PodNames: func(set *object.Doc, ordinal int) []string {
			return []string{set.Name() + "-" + strconv.Itoa(set.Field("spec", "ordinals", "start").Int(0)+ordinal)}
		},
		Ordinal: func(set *object.Doc, pod *corev1.Pod) int {
			ordinal, _ := strconv.Atoi(pod.Name[strings.LastIndexByte(pod.Name, '-')+1:]) // The controller names them.
			return ordinal - set.Field("spec", "ordinals", "start").Int(0)
		},
	},
}
