package rollouttest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout/internal/apply"
	"github.com/berth/berth/rollout/internal/merge"
)

// Crash has the running pods that it selects crash in a loop, now and later, until it is called again. Nil selects none.
// The function must neither change the pod nor call the cluster.
func (c *Cluster) Crash(selects func(*corev1.Pod) bool) {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.crashes = selects
}

// LoseNode makes a node unreachable for good. Its pods are evicted, and stay Terminating.
func (c *Cluster) LoseNode(name string) error {
	c.lock.Lock()
	defer c.lock.Unlock()
	node, _ := c.get(nodes, "", name).(*corev1.Node)
	if node == nil {
		return apierrors.NewNotFound(nodes.Resource().GroupResource(), name)
	}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule})
	c.touch(node)
	c.lostNodes[name] = true
	return nil
}

// Call is one request to the cluster.
type Call struct {
	// Verb is get, list, watch, create, patch or delete.
	Verb            string
	Resource        schema.GroupVersionResource
	Namespace, Name string
	DryRun          bool
}

var verbs = map[string]string{http.MethodPost: "create", http.MethodPatch: "patch", http.MethodDelete: "delete"}

// FailCalls has each call for which the function returns an error fail with that, and change nothing. Over HTTP, an error
// from package apierrors keeps its status. Nil lets all calls through again. The function may call [Cluster.Apply] and the like.
// Open watches are ended, so that their clients ask again.
func (c *Cluster) FailCalls(failure func(Call) error) {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.failure.Store(&failure)
	close(c.failureChanges)
	c.failureChanges = make(chan struct{})
}

// nextFail returns a channel that is closed when FailCalls is next called.
func (c *Cluster) nextFail() <-chan struct{} {
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.failureChanges
}

func (c *Cluster) failureOf(call Call) error {
	if failure := c.failure.Load(); failure != nil && *failure != nil {
		return (*failure)(call)
	}
	return nil
}

// ApplyAs is kubectl apply by another writer, under whose name managedFields list what it changes. Unlike
// [Cluster.Apply], it merges the manifest with the live object, and keeps the last-applied annotation.
func (c *Cluster) ApplyAs(manager string, manifest runtime.Object) error {
	c.lock.Lock()
	defer c.lock.Unlock()
	k, next, err := decodeAny(manifest)
	if err != nil {
		return err
	}
	written := object.Open(new(check.Report), manifest, k.Kind, nil).Plain()
	noted := written.Fork()
	apply.NoteApplied(noted, written)
	data, old := noted.JSON(), c.get(k, next.GetNamespace(), next.GetName())
	if old != nil {
		live, _ := json.Marshal(c.content(k, old)) // It is plain data.
		lastApplied := cmp.Or(old.GetAnnotations()[workload.LastApplied], "{}")
		if data, err = merge.ThreeWay([]byte(lastApplied), data, live, k.mergeType()); err != nil {
			return apierrors.NewBadRequest(err.Error())
		}
	}
	if next, err = k.decode(data); err != nil {
		return err
	}
	return c.save(writer{name: manager}, k, old, next)
}

// mergeType returns the Go type by whose tags kubectl merges lists, which is nil for a custom resource.
func (k *kind) mergeType() reflect.Type {
	if strings.HasPrefix(k.goType.PkgPath(), "k8s.io/api/") {
		return k.goType
	}
	return nil
}
