package rollouttest

import (
	"reflect"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// deployer is the Deployment controller at work on one Deployment. Like the real one it does not count terminating pods.
type deployer struct {
	*Cluster
	*appsv1.Deployment
	// fresh has the present template, and old has the others, oldest first.
	fresh *appsv1.ReplicaSet
	old   []*appsv1.ReplicaSet
}

func (c *Cluster) scale(d *appsv1.Deployment, replicas int32) {
	if *d.Spec.Replicas != replicas {
		d.Spec.Replicas = &replicas
		d.Generation++
		c.touch(d)
	}
}

func (c *Cluster) runDeployment(deployment *appsv1.Deployment) {
	if deployment.Spec.Selector == nil || deployment.DeletionTimestamp != nil {
		return
	}
	d := &deployer{Cluster: c, Deployment: deployment}
	d.findReplicaSets()
	d.followCount()
	switch {
	case d.Spec.Paused:
	case d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		d.recreate()
	default:
		d.roll()
	}
	status := appsv1.DeploymentStatus{ObservedGeneration: d.Generation}
	for _, rs := range append(d.old, d.fresh) {
		if err := c.syncReplicaSet(rs); err != nil {
			status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: err.Error()}}
		}
		status.Replicas += rs.Status.Replicas
		status.ReadyReplicas += rs.Status.ReadyReplicas
		status.AvailableReplicas += rs.Status.AvailableReplicas
	}
	status.UpdatedReplicas = d.fresh.Status.Replicas
	set(c, deployment, &deployment.Status, status)
}

func (d *deployer) findReplicaSets() {
	for _, rs := range all[*appsv1.ReplicaSet](d.Cluster, replicaSets) {
		switch {
		case !metav1.IsControlledBy(rs, d.Deployment):
			continue
		case isSame(&rs.Spec.Template, &d.Spec.Template):
			d.fresh = rs
		default:
			d.old = append(d.old, rs)
		}
		rs.Spec.MinReadySeconds = d.Spec.MinReadySeconds
		d.countPods(rs)
	}
	if d.fresh == nil {
		d.fresh = d.newReplicaSet()
	}
}

func isSame[T any](a, b *T) bool { return reflect.DeepEqual(a, b) || equality.Semantic.DeepEqual(a, b) }

// newReplicaSet makes an empty one. A Deployment's first takes on the pods that a test has applied with it.
func (d *deployer) newReplicaSet() *appsv1.ReplicaSet {
	hash := record.Digest(&d.Spec.Template)
	rs := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: d.Name + "-" + hash, Namespace: d.Namespace, OwnerReferences: ownedBy(d.Deployment, deployments)},
		Spec:       appsv1.ReplicaSetSpec{Replicas: new(int32), MinReadySeconds: d.Spec.MinReadySeconds, Selector: d.Spec.Selector.DeepCopy(), Template: *d.Spec.Template.DeepCopy()},
	}
	rs.Labels = labels.Merge(d.Spec.Template.Labels, labels.Set{workload.HashLabel: hash})
	_ = d.create(replicaSets, rs) // The kind has no webhook.
	for _, pod := range d.podsWith(d.Deployment, d.Spec.Selector.MatchLabels) {
		if d.applied[pod.UID] {
			delete(d.applied, pod.UID)
			pod.OwnerReferences, pod.Labels[workload.HashLabel] = ownedBy(rs, replicaSets), hash
			d.touch(pod)
		}
	}
	d.countPods(rs)
	rs.Spec.Replicas = ptr.To(rs.Status.Replicas)
	return rs
}

func (d *deployer) resize(rs *appsv1.ReplicaSet, replicas int32) {
	set(d.Cluster, rs, &rs.Spec.Replicas, ptr.To(max(replicas, 0)))
}

func (d *deployer) total() int32 {
	total := *d.fresh.Spec.Replicas
	for _, rs := range d.old {
		total += *rs.Spec.Replicas
	}
	return total
}

// followCount passes a changed count on to the largest ReplicaSet, before any pod is replaced.
func (d *deployer) followCount() {
	before, known := d.counts[d.UID]
	d.counts[d.UID] = *d.Spec.Replicas
	if !known || d.total() == 0 {
		return
	}
	for change := *d.Spec.Replicas - before; change != 0 && d.total() > 0; {
		largest := slices.MaxFunc(append([]*appsv1.ReplicaSet{d.fresh}, d.old...), func(a, b *appsv1.ReplicaSet) int { return int(*a.Spec.Replicas - *b.Spec.Replicas) })
		taken := max(change, -*largest.Spec.Replicas)
		d.resize(largest, *largest.Spec.Replicas+taken)
		change -= taken
	}
}

func (d *deployer) recreate() {
	hasOldPods := false
	for _, rs := range d.old {
		d.resize(rs, 0)
		hasOldPods = hasOldPods || len(d.podsOf(rs)) > 0
	}
	if !hasOldPods {
		d.resize(d.fresh, *d.Spec.Replicas)
	}
}

func (d *deployer) roll() {
	replicas := *d.Spec.Replicas
	surge, unavailable, _ := workload.Fenceposts(&d.Spec.Strategy, int(replicas)) // It has been validated.
	grow := func() {
		d.resize(d.fresh, min(replicas, *d.fresh.Spec.Replicas+max(replicas+int32(surge)-d.total(), 0)))
	}
	grow()

	// Old pods go as far as enough available ones stay, the unavailable first.
	minAvailable := replicas - int32(unavailable)
	spare := d.total() - minAvailable - max(*d.fresh.Spec.Replicas-d.fresh.Status.AvailableReplicas, 0)
	if spare <= 0 {
		return
	}
	available := d.fresh.Status.AvailableReplicas
	for _, rs := range d.old {
		cut := min(spare, max(*rs.Spec.Replicas-rs.Status.AvailableReplicas, 0))
		d.resize(rs, *rs.Spec.Replicas-cut)
		spare -= cut
		available += rs.Status.AvailableReplicas
	}
	for _, rs := range d.old {
		cut := min(*rs.Spec.Replicas, max(available-minAvailable, 0))
		d.resize(rs, *rs.Spec.Replicas-cut)
		available -= cut
	}
	grow()
}

// syncReplicaSet is the ReplicaSet controller. Its error is the refusal of a pod.
func (c *Cluster) syncReplicaSet(rs *appsv1.ReplicaSet) error {
	defer c.countPods(rs)
	own := slices.DeleteFunc(c.podsOf(rs), isExiting)
	// Those without a node go first, and then those that are not ready.
	c.random.Shuffle(len(own), func(i, j int) { own[i], own[j] = own[j], own[i] })
	rank := func(pod *corev1.Pod) int { return min(len(pod.Spec.NodeName), 1) + countReady([]*corev1.Pod{pod}) }
	slices.SortStableFunc(own, func(a, b *corev1.Pod) int { return rank(a) - rank(b) })
	for _, pod := range own[:max(len(own)-int(*rs.Spec.Replicas), 0)] {
		c.delete(pods, pod)
	}
	template := rs.Spec.Template
	template.Labels = rs.Labels
	for range int(*rs.Spec.Replicas) - len(own) {
		if _, err := c.createPod(rs.OwnerReferences[0].Name+"-"+strconv.Itoa(c.version), &template, rs, replicaSets); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) countPods(rs *appsv1.ReplicaSet) {
	own := slices.DeleteFunc(c.podsOf(rs), isExiting)
	status := appsv1.ReplicaSetStatus{Replicas: int32(len(own)), ReadyReplicas: int32(countReady(own))}
	for _, pod := range own {
		if c.isAvailable(pod, rs.Spec.MinReadySeconds) {
			status.AvailableReplicas++
		}
	}
	set(c, rs, &rs.Status, status)
}
