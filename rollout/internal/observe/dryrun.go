package observe

import (
	"cmp"
	"maps"
	"reflect"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/decode"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// DryRuns returns what to ask the API server before the first write.
func DryRuns(services []*Service) (all []rollout.DryRun) {
	for _, s := range services {
		if s.Policy.Aborts() || s.Live != nil && isGone(s.Live) {
			continue
		}
		all = append(all, dryRunOf(s.plainApply(), ""))
		for _, c := range s.Components {
			if c.OnKServe() && !c.Written && !c.IsMultiNode() {
				all = append(all, dryRunOf(c.madeByKServe().Creation(), c.Spec.Path().String()))
			}
		}
	}
	return all
}

func dryRunOf(write berth.Write, field string) rollout.DryRun {
	return rollout.DryRun{Method: write.Method, Resource: write.Resource, Namespace: write.Namespace, Name: write.Name, Body: write.Body, Field: field}
}

// plainApply returns the one write with which kubectl would apply the manifest.
func (s *Service) plainApply() berth.Write {
	if s.Live == nil {
		draft := s.Manifest.Fork()
		NoteApplied(draft, s.Manifest)
		return draft.Creation()
	}
	return s.Live.UnguardedPatch(func(draft *object.Doc) {
		s.TakeFinal(draft, nil)
		for _, c := range s.Components {
			switch {
			case c.Stored == nil:
			case c.Written && c.isNamed():
				c.Entry.In(draft).Take(s.Live) // Knative refuses any change under a name.
			default:
				// The stamp tells later which live template the answer is about.
				c.In(draft).Annotation(record.Goal).SetText(c.Stored.Stamp())
			}
		}
	})
}

// madeByKServe returns the Knative Service or the Deployment that KServe makes of the component, as far as the manifest decides it.
// KServe's own webhook lets much through that these are refused for.
func (c *Component) madeByKServe() *object.Doc {
	kind, name := workload.KnativeService.Kind, c.NameOf(c.Component())
	if c.IsRaw() {
		kind = workload.Deployment.Kind
	}
	made := object.New(kind, c.seen.namespace, name)
	t := workload.TemplateOf(made)
	t.Spec.Set(fieldsOf[corev1.PodSpec](c.Spec))
	if c.Model() != "" || c.Spec.Field("storageUris").Exists() {
		c.keepOwnContainer(t.Spec)
	}
	if first := t.Spec.Field("containers").Items(); len(first) > 0 && len(c.pod.Containers) > 0 {
		if name := first[0].Field("name"); len(first) == 1 || name.Text() == "" {
			name.Set(workload.ModelContainer)
		}
		first[0].Field("resources").Set(c.pod.Containers[0].Resources)
	}
	if c.IsRaw() {
		made.Field("spec", "selector", "matchLabels").Set(map[string]string{"app": "dry-run"})
		t.Meta.Field("labels").SetStrings(labels.Merge(c.Labels(), labels.Set{"app": "dry-run"}))
		made.Field("spec", "strategy").Set(c.Strategy().Raw())
		return made
	}
	t.Meta.Field("annotations").SetStrings(c.annotationsOnRevision())
	t.Spec.Field("containerConcurrency").Set(c.Spec.Field("containerConcurrency").Raw())
	t.Spec.Field("timeoutSeconds").Set(c.Spec.Field("timeout").Raw())
	return made
}

// keepOwnContainer leaves only the model's container, without what must agree with parts that KServe adds.
// It mounts each volume, since Knative refuses one that is not mounted, and the ServingRuntime may do that.
func (c *Component) keepOwnContainer(pod object.Node) {
	own := c.Containers()
	if len(own) == 0 {
		return
	}
	container := fieldsOf[corev1.Container](own[0])
	for _, name := range []string{"ports", "readinessProbe", "livenessProbe", "startupProbe"} {
		delete(container, name)
	}
	var mounts []corev1.VolumeMount
	for i, volume := range c.Spec.Field("volumes").Items() {
		mounts = append(mounts, corev1.VolumeMount{Name: volume.Field("name").Text(), MountPath: "/mnt/" + strconv.Itoa(i), ReadOnly: true})
	}
	container["volumeMounts"], container["image"] = mounts, cmp.Or(own[0].Field("image").Text(), "runtime")
	pod.Field("containers").Set([]any{container})
	for _, init := range pod.Field("initContainers").Items() {
		init.Field("volumeMounts").Delete()
	}
}

// fieldsOf returns those of a node's fields that a Go type has too.
func fieldsOf[T any](node object.Node) map[string]any {
	fields := map[string]any{}
	for name := range decode.LayoutOf(reflect.TypeFor[T]()).Fields {
		if node.Field(name).Exists() {
			fields[name] = node.Field(name).Raw()
		}
	}
	return fields
}

// annotationsOnRevision returns those that KServe gives the component's revisions, as far as Knative checks them.
func (c *Component) annotationsOnRevision() map[string]string {
	annotations := c.passedOn(c.Annotations())
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.HasPrefix(key, workload.AutoscalingPrefix) || IsScaling(key) })
	maps.Copy(annotations, c.passedOn(c.trueScaling()))
	return record.Put(annotations, workload.AutoscalingPrefix+"metric", cmp.Or(c.Spec.Field("scaleMetric").Text(), annotations[workload.AutoscalingPrefix+"metric"]))
}

// passedOn returns a copy of annotations, without the service's initial scale of 0 where KServe drops that.
func (c *Component) passedOn(annotations map[string]string) map[string]string {
	passed := labels.Merge(nil, annotations)
	allowed, _ := strconv.ParseBool(c.Cluster.Knative.Autoscaler["allow-zero-initial-scale"])
	if c.OnKServe() && !allowed && passed[workload.InitialScale] == "0" && !c.Annotation(workload.InitialScale).Exists() {
		delete(passed, workload.InitialScale)
	}
	return passed
}

// answerFor returns what the API server would store of the service, if the caller has asked it.
func answerFor(w *workload.Workload, answers []runtime.Object) *object.Doc {
	for _, answer := range answers {
		if !object.IsNil(answer) && w.Kind.Has(answer) {
			if doc := object.Open(new(check.Report), answer, w.Kind.Kind, nil); doc.Name() == w.Name() {
				return doc
			}
		}
	}
	return nil
}
