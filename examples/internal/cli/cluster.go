package cli

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/object"
)

// MaxClusterBytes is the size of the largest cluster file.
const MaxClusterBytes = 1 << 30

// Cluster is the objects that fitting needs.
type Cluster struct {
	Nodes []corev1.Node
	Pods  []corev1.Pod
}

// ParseCluster reads what `kubectl get nodes,pods -A -o json` prints. It goes by
// way of unstructured objects, so that a pod's cost counts fields that the linked
// types lack.
func ParseCluster(data []byte) (cluster Cluster, _ error) {
	objects, err := ParseManifests(data)
	if err != nil {
		return cluster, err
	}
	for _, obj := range objects {
		doc := object.Of(obj.Object)
		switch KindOf(obj) {
		case "/Node":
			cluster.Nodes = append(cluster.Nodes, object.Get[corev1.Node](doc.Field()))
		case "/Pod":
			cluster.Pods = append(cluster.Pods, object.Pod(doc))
		}
		if err := doc.Err(); err != nil {
			return cluster, fmt.Errorf("%s: %w", Name(obj), err)
		}
	}
	if len(cluster.Nodes) == 0 {
		return cluster, errors.New("has no Node; make it with: kubectl get nodes,pods -A -o json")
	}
	return cluster, nil
}
