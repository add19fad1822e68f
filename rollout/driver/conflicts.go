package driver

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/kube"
)

// A controller may write an object's status faster than a look can be made, as while a kubelet turns each of its pods away.
// Every write would then come too late. So one that has met conflicts is sent again at once, if only the status has changed.
const (
	conflictsBeforeResending = 2
	mostResends              = 10
)

func (r *run) sendStep(ctx context.Context, v *view) error {
	for _, write := range v.Writes {
		err := send(ctx, r.driver.client, []berth.Write{write})
		if errors.Is(err, kube.ErrStale) && r.history.conflicts >= conflictsBeforeResending {
			err = r.resend(ctx, write, v.lists)
		}
		if errors.Is(err, kube.ErrStale) {
			r.history.conflicts++
		}
		if err != nil {
			return err
		}
	}
	r.history.conflicts = 0
	return nil
}

// resend returns [kube.ErrStale] unless the patch's object is as it was listed, but for its status.
func (r *run) resend(ctx context.Context, write berth.Write, lists []runtime.Object) error {
	var patch unstructured.Unstructured
	isNeededPatch := write.Method == http.MethodPatch && write.Subresource == "" && !write.Optional
	if !isNeededPatch || utiljson.Unmarshal(write.Body, &patch.Object) != nil {
		return kube.ErrStale
	}
	var decidedFrom []*unstructured.Unstructured
	for _, obj := range lists {
		if seen, isWhole := obj.(*unstructured.Unstructured); isWhole && seen.GetName() == write.Name && seen.GetResourceVersion() == patch.GetResourceVersion() {
			decidedFrom = append(decidedFrom, seen)
		}
	}
	for range mostResends {
		now, err := r.driver.client.List(ctx, kube.Named(write.Resource, write.Namespace, write.Name))
		if err != nil {
			return err
		}
		isAlike := func(seen *unstructured.Unstructured) bool { return differsOnlyInStatus(seen, &now.Items[0]) }
		if len(now.Items) != 1 || !slices.ContainsFunc(decidedFrom, isAlike) {
			break
		}
		patch.SetResourceVersion(now.Items[0].GetResourceVersion())
		write.Body, _ = utiljson.Marshal(patch.Object) // It is plain data.
		if err := send(ctx, r.driver.client, []berth.Write{write}); !errors.Is(err, kube.ErrStale) {
			return err
		}
	}
	return kube.ErrStale
}

func differsOnlyInStatus(a, b *unstructured.Unstructured) bool {
	withoutStatus := func(obj *unstructured.Unstructured) map[string]any {
		obj = obj.DeepCopy()
		obj.SetResourceVersion("")
		obj.SetManagedFields(nil)
		delete(obj.Object, "status")
		return obj.Object
	}
	return equality.Semantic.DeepEqual(withoutStatus(a), withoutStatus(b))
}
