package gang

import (
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/podcost"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
)

// ErrNotStuck is the answer of [Retry] for a JobSet none of whose pods waits for a node.
var ErrNotStuck = errors.New("no pod of the JobSet waits for a node, so moving it would only restart it")

// Move takes a stuck JobSet to other domains.
type Move struct {
	Pinning
	// Delete removes the JobSet and its pods. Create then makes it anew, and fails
	// as AlreadyExists until they are gone; keep it until it has succeeded.
	Delete berth.Write `json:"delete"`
	Create berth.Write `json:"create"`
}

// Retry fits a stuck JobSet again, without the domains where its Jobs are stuck or
// were stuck before, and counting its own pods as free. Affinity cannot change, so
// the JobSet is recreated and all its pods start over. The JobSet, as read from
// the cluster, is not changed; pods must include its own. If none of those waits for
// a node, the error is [ErrNotStuck]. A JobSet with volumeClaimPolicies is refused. How long one may wait is for the host to decide.
func Retry(jobSet runtime.Object, pods []corev1.Pod, snapshot Snapshot, colocation Colocation, options berth.Options) (Move, berth.Findings, error) {
	if _, err := workload.KindOf(jobSet, []*workload.Kind{workload.JobSet}, "retried"); err != nil {
		return Move{}, nil, err
	}
	v, colocation, err := openFor(jobSet, colocation, options)
	if err != nil {
		return Move{}, nil, err
	}
	move := Move{Delete: v.Deletion(metav1.DeletePropagationForeground)}
	if claims := v.Field("spec", "volumeClaimPolicies"); len(claims.Items()) > 0 {
		claims.Forbid("a move makes the JobSet anew, which would delete these claims, or under Retain be refused; create the claims yourself, and name them in the pods' volumes")
	}
	annotations := v.Annotations()
	avoided := record.At[[]map[string]string](annotations.Key(record.Avoided))
	if err := v.Err(); err != nil {
		return Move{}, nil, err
	}
	own := v.ownPods(pods)
	if !slices.ContainsFunc(own, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }) {
		return Move{}, nil, ErrNotStuck
	}
	for _, domain := range v.failedDomains(own, snapshot, colocation) {
		if !slices.ContainsFunc(avoided, func(known map[string]string) bool { return maps.Equal(known, domain) }) {
			avoided = append(avoided, domain)
		}
	}
	for _, domain := range avoided {
		snapshot = snapshot.Avoiding(NewDomain(domain))
	}
	if len(avoided) > 0 {
		annotations.Key(record.Avoided).Set(record.Encode(avoided))
	}
	if move.Pinning, err = v.pin(snapshot, colocation); err != nil {
		return Move{}, nil, err
	}
	for _, job := range partsOf(v.teams) {
		job.save()
		if job.draft.Labels[workload.CoschedulingGroupLabel]+job.draft.Annotations[workload.VolcanoGroupAnnotation] != "" {
			v.Note(CodeMarkerCaveat, "metadata.name", "the PodGroups that the JobSet owns are deleted with it", "create them again, as Mark returns them, before the new JobSet")
		}
	}
	move.Create = v.Creation()
	if err := v.Err(); err != nil {
		return Move{}, nil, err
	}
	return move, v.Findings, nil
}

// ownPods returns the JobSet's pods that run, or are still to.
func (v *view) ownPods(pods []corev1.Pod) []*corev1.Pod {
	var own []*corev1.Pod
	namespace, name := v.Namespace(), v.Name()
	for i := range pods {
		if pod := &pods[i]; pod.Namespace == namespace && pod.Labels[workload.JobSetNameLabel] == name && !podcost.Finished(pod) && pod.DeletionTimestamp == nil {
			own = append(own, pod)
		}
	}
	return own
}

// failedDomains returns, for each gang with a pod that waits for a node, the narrowest domains that it is held to.
func (v *view) failedDomains(pods []*corev1.Pod, snapshot Snapshot, colocation Colocation) []map[string]string {
	wish := &colocation.rules
	gangOf := func(pod *corev1.Pod) string {
		if wish.Whole {
			return ""
		}
		return pod.Labels[workload.JobKeyLabel]
	}
	var waiting, bound []*corev1.Pod
	anchors, stuck := map[string]string{}, map[string]bool{}
	for _, pod := range pods {
		if pod.Spec.NodeName == "" {
			waiting, stuck[gangOf(pod)] = append(waiting, pod), true
		} else {
			bound = append(bound, pod)
			anchors[gangOf(pod)] = max(anchors[gangOf(pod)], pod.Spec.NodeName)
		}
	}
	slices.SortFunc(waiting, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })

	keys := colocation.TopologyKeys()
	if len(keys) == 0 {
		return nil
	}
	running := slices.DeleteFunc(bound, func(pod *corev1.Pod) bool { return stuck[gangOf(pod)] })
	pinned, vacant := map[string][]map[string]string{}, map[string][]map[string]string{}
	for _, job := range partsOf(v.teams) {
		pinned[job.Role] = pinnedDomains(&job.draft, keys)
		vacant[job.Role] = unoccupied(pinned[job.Role], job.Role, running, snapshot, keys[0])
	}

	var domains []map[string]string
	seen, unclear := map[[2]string]bool{}, false
	for _, pod := range waiting {
		job, anchor := pod.Labels[workload.ReplicatedJobLabel], anchors[gangOf(pod)]
		if seen[[2]string{job, anchor}] {
			continue
		}
		seen[[2]string{job, anchor}] = true
		before := len(domains)
		around, anchored := snapshot.DomainOf(anchor, wish.RequiredKey())
		outer := around.Labels()
		for _, domain := range vacant[job] {
			domain = maps.Clone(domain)
			if !anchored {
				domains = append(domains, domain)
			} else if !labels.Conflicts(domain, outer) {
				maps.Copy(domain, outer)
				domains = append(domains, domain)
			}
		}
		switch {
		case len(domains) > before:
		case anchored:
			if inner, ok := snapshot.DomainOf(anchor, keys[0]); ok {
				around = inner
			}
			domains = append(domains, around.Labels())
		case len(pinned[job]) > 1:
			unclear = true
		case len(pinned[job]) == 1:
			domains = append(domains, pinned[job][0])
		default:
			if domain := selected(pod.Spec.NodeSelector, keys); len(domain) > 0 {
				domains = append(domains, domain)
			}
		}
	}
	if unclear && len(domains) == 0 {
		v.Forbid(field.NewPath("pods"), "the stuck Jobs have no bound pod, and other Jobs run in all their domains, so there is none to avoid; Pin a new JobSet with AllowSplit")
	}
	return domains
}

// pinnedDomains returns the domains, on the levels of keys, that a pinned template may go to.
func pinnedDomains(template *corev1.PodTemplateSpec, keys []string) []map[string]string {
	if template.Annotations[record.Pin] == "" {
		return nil
	}
	terms := check.NodeTerms(template.Spec.Affinity)
	if len(terms) == 0 {
		terms = []corev1.NodeSelectorTerm{{}}
	}
	var all []map[string]string
	for _, term := range terms {
		domains := []map[string]string{selected(template.Spec.NodeSelector, keys)}
		for _, e := range term.MatchExpressions {
			if e.Operator == corev1.NodeSelectorOpIn && slices.Contains(keys, e.Key) {
				domains = narrow(domains, e.Key, e.Values)
			}
		}
		for _, domain := range domains {
			if len(domain) > 0 && !slices.ContainsFunc(all, func(known map[string]string) bool { return maps.Equal(known, domain) }) {
				all = append(all, domain)
			}
		}
	}
	return all
}

func selected(nodeSelector map[string]string, keys []string) map[string]string {
	domain := map[string]string{}
	for _, key := range keys {
		if value, ok := nodeSelector[key]; ok {
			domain[key] = value
		}
	}
	return domain
}

// narrow returns the parts of the domains where a key has one of the values.
func narrow(domains []map[string]string, key string, values []string) []map[string]string {
	var parts []map[string]string
	for _, domain := range domains {
		for _, value := range values {
			if own, fixed := domain[key]; !fixed || own == value {
				part := maps.Clone(domain)
				part[key] = value
				parts = append(parts, part)
			}
		}
	}
	return parts
}

// unoccupied returns the domains that hold none of the running pods of a replicated job.
func unoccupied(domains []map[string]string, job string, running []*corev1.Pod, snapshot Snapshot, innermost string) []map[string]string {
	domains = slices.Clone(domains)
	seen := map[string]bool{}
	for _, pod := range running {
		if node := pod.Spec.NodeName; len(domains) > 0 && pod.Labels[workload.ReplicatedJobLabel] == job && !seen[node] {
			seen[node] = true
			if at, ok := snapshot.DomainOf(node, innermost); ok {
				occupied := at.Labels()
				domains = slices.DeleteFunc(domains, func(domain map[string]string) bool { return !labels.Conflicts(domain, occupied) })
			}
		}
	}
	return domains
}
