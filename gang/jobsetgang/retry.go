package jobsetgang

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/internal/jobset"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
)

// Move takes a stuck JobSet to other domains.
type Move struct {
	Placement
	// Delete removes the JobSet and its pods. Create then makes it anew, and fails
	// as AlreadyExists until they are gone; keep it until it has succeeded.
	Delete, Create berth.Write
}

// Retry fits a stuck JobSet again, without the domains where its Jobs are stuck or
// were stuck before, and counting its own pods as free. Affinity cannot change, so
// the JobSet is recreated and all its pods start over. The JobSet, as read from
// the cluster, is not changed; pods must include its own.
func Retry(jobSet runtime.Object, pods []corev1.Pod, snapshot gang.Snapshot, colocation gang.Colocation, options Options) (Move, berth.Findings, error) {
	v, err := open(jobSet, options.ReplicatedJobs)
	if err != nil {
		return Move{}, nil, err
	}
	move := Move{Delete: v.Deletion(metav1.DeletePropagationForeground)}
	annotations := v.Field("metadata", "annotations")
	avoided, problems := record.Read[[]map[string]string](annotations.Strings(), record.Avoided, annotations.Path())
	v.Fail(problems...)
	for _, domain := range v.failedDomains(pods, snapshot, colocation) {
		if !slices.ContainsFunc(avoided, func(known map[string]string) bool { return maps.Equal(known, domain) }) {
			avoided = append(avoided, domain)
		}
	}
	for _, domain := range avoided {
		snapshot = snapshot.Avoiding(domain)
	}
	if len(avoided) > 0 {
		annotations.Key(record.Avoided).Set(record.Encode(avoided))
	}
	if move.Placement, err = v.pin(snapshot, colocation, options.Split); err != nil {
		return Move{}, nil, err
	}
	for _, job := range v.jobs {
		job.save()
	}
	v.Unstore()
	move.Create = v.Creation()
	if err := v.Err(); err != nil {
		return Move{}, nil, err
	}
	return move, v.findings, nil
}

// failedDomains returns, for each gang with a pod that waits for a node, the domain that it is held to.
func (v *view) failedDomains(pods []corev1.Pod, snapshot gang.Snapshot, colocation gang.Colocation) []map[string]string {
	gangOf := func(pod *corev1.Pod) string {
		if colocation.WholeJobSet() {
			return ""
		}
		return pod.Labels[jobset.JobKeyLabel]
	}
	var waiting []*corev1.Pod
	anchors := map[string]string{}
	for i := range pods {
		switch pod := &pods[i]; {
		case pod.Namespace != v.Namespace() || pod.Labels[jobset.NameLabel] != v.Name() || podcost.Finished(pod) || pod.DeletionTimestamp != nil:
		case pod.Spec.NodeName == "":
			waiting = append(waiting, pod)
		default:
			anchors[gangOf(pod)] = max(anchors[gangOf(pod)], pod.Spec.NodeName)
		}
	}
	if len(waiting) == 0 {
		v.Fail(field.Forbidden(field.NewPath("pods"), "no pod of the JobSet waits for a node, so moving it would only restart it"))
	}
	slices.SortFunc(waiting, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })

	var domains []map[string]string
	for _, pod := range waiting {
		domain := map[string]string{}
		for _, key := range colocation.TopologyKeys() {
			if value, pinned := pod.Spec.NodeSelector[key]; pinned {
				domain[key] = value
			}
		}
		// A pin to the required level or below is the narrower claim; the first pod's choice is the fallback.
		if anchored, ok := snapshot.DomainOf(anchors[gangOf(pod)], colocation.RequiredKey()); ok {
			maps.Copy(domain, anchored.Labels())
		}
		if len(domain) > 0 {
			domains = append(domains, domain)
		}
	}
	return domains
}
