package gang

import (
	"encoding/json"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
)

// Adopt returns the writes that make an object the owner of the PodGroups from [Mark], so that they are deleted with it.
// Pass the object as the API server returned it.
func Adopt(created runtime.Object, podGroups ...*unstructured.Unstructured) ([]berth.Write, error) {
	kind, err := workload.KindOf(created, workload.Grouped, keptTogether)
	if err != nil {
		return nil, err
	}
	doc := object.Open(new(check.Report), created, kind.Kind, nil)
	uid := doc.Field("metadata", "uid")
	uid.Require("pass the object as the API server returned it")
	owner := metav1.OwnerReference{APIVersion: kind.APIVersion, Kind: kind.Name, Name: doc.Name(), UID: types.UID(uid.Text())}
	var writes []berth.Write
	for i, podGroup := range podGroups {
		if podGroup == nil || podGroup.GetKind() != "PodGroup" || podGroup.GetNamespace() != "" && podGroup.GetNamespace() != doc.Namespace() {
			doc.Forbid(field.NewPath("podGroups").Index(i), "must be a PodGroup in the object's namespace")
			continue
		}
		others := slices.DeleteFunc(podGroup.GetOwnerReferences(), func(other metav1.OwnerReference) bool { return other.Kind == owner.Kind && other.Name == owner.Name })
		// The scheduler writes its status at once, so a version would be a precondition that seldom holds.
		patch := &unstructured.Unstructured{}
		patch.SetUID(podGroup.GetUID())
		patch.SetOwnerReferences(append(others, owner))
		body, _ := json.Marshal(patch.Object) // It is plain data.
		resource := object.Kind{APIVersion: podGroup.GetAPIVersion(), Name: podGroup.GetKind()}.Resource()
		writes = append(writes, berth.Write{Method: http.MethodPatch, Resource: resource, Namespace: doc.Namespace(), Name: podGroup.GetName(), Body: body})
	}
	return check.Built(writes, doc.Problems)
}
