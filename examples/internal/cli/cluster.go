package cli

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
)

// MaxClusterBytes is the size of the largest cluster file.
const MaxClusterBytes = 1 << 30

// ParseCluster reads what `kubectl get nodes,pods -A -o json` prints. It goes by
// way of unstructured objects, so that a pod's cost counts fields that the linked
// types lack.
func ParseCluster(data []byte) ([]corev1.Node, []corev1.Pod, error) {
	objects, err := ParseManifests(data)
	if err != nil {
		return nil, nil, err
	}
	var nodes []corev1.Node
	var pods []corev1.Pod
	for _, obj := range objects {
		doc := object.Of(obj.Object)
		switch KindOf(obj) {
		case "/Node":
			nodes = append(nodes, object.Get[corev1.Node](doc.Field()))
		case "/Pod":
			pods = append(pods, object.Pod(doc))
		}
		if err := doc.Err(); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", Name(obj), err)
		}
	}
	if len(nodes) == 0 {
		return nil, nil, errors.New("has no Node; make it with: kubectl get nodes,pods -A -o json")
	}
	return nodes, pods, nil
}
