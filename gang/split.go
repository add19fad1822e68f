package gang

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/slab"
	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/internal/workload"
)

// maxDependencies is JobSet's limit on one dependsOn.
const maxDependencies = 5

// split turns each wanted replicated job of several replicas into one for each replica, named after
// it and the replica's index, and reads the JobSet again. It reports whether it has.
func (v *view) split(wanted func(*team) bool) bool {
	splits := func(t *team) bool { return t.groups() > 1 && wanted(t) }
	if !v.Kind.MakesJobPerGroup() || !slices.ContainsFunc(v.teams, splits) {
		return false
	}
	if !v.checkSplitSize(splits) {
		return false
	}
	parts := map[string][]string{}
	var list []any
	var chosen []string
	for _, t := range v.teams {
		job := t.first()
		names := []string{job.Role}
		if splits(t) {
			job.reset()
			names = v.nameParts(job)
			parts[job.Role] = names
		}
		job.save()
		for index, name := range names {
			list = append(list, entryOf(job, name, index))
		}
		if t.chosen {
			chosen = append(chosen, names...)
		}
	}
	if v.Err() != nil {
		return false
	}
	v.Field("spec", "replicatedJobs").Set(list)
	v.redirect(parts)
	v.Read(v.options)
	v.findTeams(chosen)
	return true
}

// maxObjectBytes is the largest request that an API server takes.
const maxObjectBytes = 3 << 20

// checkSplitSize reports whether the JobSet could still be stored, before any of it is made.
func (v *view) checkSplitSize(splits func(*team) bool) bool {
	count, size := 0, 0
	for _, t := range v.teams {
		copies := 1
		if splits(t) {
			copies = t.groups()
		}
		text, _ := json.Marshal(t.first().Entry.Raw()) // It is plain data.
		count, size = count+copies, size+copies*len(text)
	}
	if count > workload.MaxReplicatedJobs || size > maxObjectBytes {
		v.Field("spec", "replicatedJobs").Forbid(fmt.Sprintf("would be %d after the split, of %d KiB, and the API server stores no more than %d, or %d KiB",
			count, size>>10, workload.MaxReplicatedJobs, maxObjectBytes>>10))
		return false
	}
	return true
}

func (v *view) nameParts(job *part) []string {
	if order := v.Field("spec", "startupPolicy", "startupPolicyOrder"); order.Text() == "InOrder" {
		order.Forbid("would start the parts of " + job.Role + " one after another; use dependsOn")
	}
	names := make([]string, job.Groups)
	for i := range names {
		names[i] = job.Role + "-" + strconv.Itoa(i)
		slab.Put(&v.splitFrom, names[i], job.Role)
	}
	job.Entry.Note(CodeSplit,
		fmt.Sprintf("%s is now %s to %s, each of one Job, so its pods have other names and their job-index is 0", job.Role, names[0], names[len(names)-1]),
		"references in the JobSet were rewritten; mend any that are outside it, or put together at run time")
	return names
}

func entryOf(job *part, name string, index int) any {
	if name == job.Role {
		return job.Entry.Raw()
	}
	mapping, _ := job.Entry.Raw().(map[string]any)
	part := object.Of(mapping)
	part.Field("name").Set(name)
	part.Field("replicas").Set(1)
	// What the pods learn about their place among the replicas must stay true.
	facts := map[string]string{workload.JobIndexLabel: strconv.Itoa(index), workload.JobSetPrefix + "replicatedjob-replicas": strconv.Itoa(job.Groups), workload.ReplicatedJobLabel: job.Role}
	for _, list := range []string{"initContainers", "containers"} {
		for _, container := range part.Field("template", "spec", "template", "spec", list).Items() {
			for _, env := range container.Field("env").Items() {
				_, quoted, _ := strings.Cut(env.Field("valueFrom", "fieldRef", "fieldPath").Text(), "['")
				if fact, ok := facts[strings.TrimSuffix(quoted, "']")]; ok {
					env.Field("valueFrom").Delete()
					env.Field("value").Set(fact)
				}
			}
		}
	}
	return part.Field().Raw()
}

// redirect points every reference to a split replicated job at its parts.
func (v *view) redirect(parts map[string][]string) {
	spec := v.Field("spec")
	policies := slices.Concat(spec.Field("failurePolicy", "rules").Items(), spec.Field("scheduling", "replicatedJobs").Items())
	for _, policy := range append(policies, spec.Field("successPolicy")) {
		if targets := policy.Field("targetReplicatedJobs"); targets.Exists() {
			targets.Set(expand(object.Get[[]string](targets), parts))
		}
	}
	if coordinator := spec.Field("coordinator"); parts[coordinator.Field("replicatedJob").Text()] != nil {
		names, index := parts[coordinator.Field("replicatedJob").Text()], coordinator.Field("jobIndex")
		if at := index.Int(0); at < 0 || at >= len(names) {
			v.Fail(field.Invalid(index.Path(), at, "names no Job"))
		} else {
			coordinator.Field("replicatedJob").Set(names[at])
			index.Delete()
			v.checkCoordinator(coordinator)
		}
	}
	for _, job := range spec.Field("replicatedJobs").Items() {
		v.redirectDependencies(job.Field("dependsOn"), parts)
	}
	var hosts []string
	for name := range parts {
		hosts = append(hosts, regexp.QuoteMeta(v.Name()+"-"+name))
	}
	slices.Sort(hosts)
	// A pod's host name is its Job's name and its own index, which may be a variable.
	pattern := regexp.MustCompile(`(^|[^a-z0-9-])((?:` + strings.Join(hosts, "|") + `)-\d+)-(\d+(?:[^\d-]|$)|\$)`)
	for _, job := range spec.Field("replicatedJobs").Items() {
		pod := job.Field("template", "spec", "template", "spec")
		pod.Set(redirectWithin(pod.Raw(), parts, pattern))
	}
}

// checkCoordinator refuses, as JobSet's webhook would, a host name that is too long for the label in which every pod gets it.
func (v *view) checkCoordinator(coordinator object.Node) {
	subdomain := cmp.Or(v.Field("spec", "network", "subdomain").Text(), v.Name())
	host := fmt.Sprintf("%s-%s-0-%d.%s", v.Name(), coordinator.Field("replicatedJob").Text(), coordinator.Field("podIndex").Int(0), subdomain)
	if excess := len(host) - validation.LabelValueMaxLength; excess > 0 {
		coordinator.Forbid("after the split its label, " + host + ", would be " + spelling.Count(excess, "character") + " too long; shorten a name, or spec.network.subdomain")
	}
}

func (v *view) redirectDependencies(dependsOn object.Node, parts map[string][]string) {
	var list []map[string]string
	for _, dependency := range dependsOn.Items() {
		for _, name := range expand([]string{dependency.Field("name").Text()}, parts) {
			list = append(list, map[string]string{"name": name, "status": dependency.Field("status").Text()})
		}
	}
	if len(list) > maxDependencies {
		dependsOn.Forbid(fmt.Sprintf("would have %d entries after the split, and JobSet takes %d", len(list), maxDependencies))
	} else if len(list) > 0 {
		dependsOn.Set(list)
	}
}

func expand(names []string, parts map[string][]string) []string {
	expanded := []string{}
	for _, name := range names {
		if parts[name] != nil {
			expanded = append(expanded, parts[name]...)
		} else {
			expanded = append(expanded, name)
		}
	}
	return expanded
}

// redirectWithin rewrites host names and label selectors anywhere in a pod spec.
func redirectWithin(value any, parts map[string][]string, hosts *regexp.Regexp) any {
	switch value := value.(type) {
	case string:
		// Twice, because two names in a list share the separator between them.
		return hosts.ReplaceAllString(hosts.ReplaceAllString(value, "$1$2-0-$3"), "$1$2-0-$3")
	case []any:
		for i := range value {
			value[i] = redirectWithin(value[i], parts, hosts)
		}
	case map[string]any:
		labels, _ := value["matchLabels"].(map[string]any)
		if name, _ := labels[workload.ReplicatedJobLabel].(string); parts[name] != nil {
			expressions, _ := value["matchExpressions"].([]any)
			value["matchExpressions"] = append(expressions, map[string]any{"key": workload.ReplicatedJobLabel, "operator": "In", "values": []any{name}})
			delete(labels, workload.ReplicatedJobLabel)
		}
		for key := range value {
			value[key] = redirectWithin(value[key], parts, hosts)
		}
		if value["key"] == workload.ReplicatedJobLabel && value["values"] != nil {
			value["values"] = expand(object.Get[[]string](object.Of(value).Field("values")), parts)
		}
	}
	return value
}
