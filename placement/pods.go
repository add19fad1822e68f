package placement

import (
	"maps"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/workload"
)

const (
	appLabel  = "app"
	hashLabel = appsv1.DefaultDeploymentUniqueLabelKey
)

// SelectBy is a way to select the pods of one revision. Where none is given, [Apply] chooses for each template a selector that
// outlives the next edit, and the methods of a [Spread], which are asked about one revision, select [ByApp].
type SelectBy string

const (
	// ByApp selects on the app label, as Merlin and Turing do. In Serverless mode
	// that label is the revision's name, which has to be predicted.
	ByApp SelectBy = "app"
	// ByStableLabels selects on labels that never change, and tells revisions
	// apart by matchLabelKeys. It needs Kubernetes 1.27, Knative 1.8 and KServe 0.11.
	ByStableLabels SelectBy = "stable"
)

// selecting is a SelectBy as it holds for one template.
type selecting uint8

const (
	onApp selecting = iota
	onStableLabels
	// onAppAndRevision counts one revision's pods under an app label that all revisions have.
	onAppAndRevision
)

func (by SelectBy) selecting() selecting {
	if by == ByStableLabels {
		return onStableLabels
	}
	return onApp
}

func (by SelectBy) check() field.ErrorList {
	return check.OneOf("selectBy", by, ByApp, ByStableLabels)
}

// Pods is the identity of the pods of one revision or component. It is immutable,
// and comes from [KnativeService], [InferenceService] or [Labelled].
type Pods struct {
	app string
	// name is the object's, and service that of the Knative Service, if there is one.
	name, service string
	revision      string
	generation    int64
	component     berth.Component
	ownApp        bool
	labels        map[string]string
	given         *givenLabels
}

type label struct{ key, value string }

// selection is what our selector adds to a constraint.
type selection struct {
	labels [3]label
	count  int
	// given takes the place of labels, if it is not nil.
	given []label
	// key goes into matchLabelKeys, unless it is empty.
	key string
}

// AppLabel returns the value of the pods' app label.
func (p Pods) AppLabel() string { return p.app }

// Revision returns the name of the pods' Knative revision. It is empty in RawDeployment mode.
func (p Pods) Revision() string { return p.revision }

// Generation returns the number in a generated revision name, and otherwise 0.
func (p Pods) Generation() int64 { return p.generation }

// StableLabels returns the labels that these pods share with those of every
// other revision of the same service or component.
func (p Pods) StableLabels() map[string]string {
	var stable selection
	p.addStable(&stable)
	return stable.matchLabels()
}

// Selector returns the selector for these pods, and the matchLabelKeys that go with it.
func (p Pods) Selector(by SelectBy) (*metav1.LabelSelector, []string, error) {
	if p.name == "" {
		return nil, nil, check.Unbuilt("pods")
	}
	if err := check.Error(by.check()...); err != nil {
		return nil, nil, err
	}
	var ours selection
	p.fill(&ours, by.selecting())
	var keys []string
	if ours.key != "" {
		keys = []string{ours.key}
	}
	return &metav1.LabelSelector{MatchLabels: ours.matchLabels()}, keys, nil
}

func (p *Pods) fill(s *selection, how selecting) {
	if p.given != nil {
		s.given, s.key = p.given.counted, p.given.revisionKey
		return
	}
	if how != onStableLabels {
		s.add(appLabel, p.app)
	}
	// A user's app label is often shared between services.
	if how == onStableLabels || p.ownApp {
		p.addStable(s)
	}
	switch {
	case how == onApp:
	case p.revision != "":
		s.key = workload.RevisionLabel
	default:
		s.key = hashLabel
	}
}

// appNamesRevision reports whether the next revision will have another app label.
func (p *Pods) appNamesRevision() bool { return p.revision != "" && !p.ownApp }

func (p *Pods) addStable(s *selection) {
	if p.given != nil {
		s.given = p.given.counted[:p.given.stable]
		return
	} else if p.component == "" {
		s.add(workload.ServiceLabel, p.name)
		return
	}
	s.add(workload.InferenceServiceLabel, p.name)
	s.add(workload.ComponentLabel, string(p.component))
}

// label returns what is known of one label. A label can be present with a value
// that only the cluster knows.
func (p *Pods) label(key string) (value string, present, known bool) {
	knative, kserve := p.service != "", p.component != ""
	value, present = p.labels[key]
	switch {
	case p.given != nil:
		assigned := !present && p.given.isAssigned(key)
		return value, present || assigned, !assigned
	case key == appLabel:
		return p.app, true, true
	case key == hashLabel:
		return "", true, false
	case kserve && key == workload.InferenceServiceLabel:
		return p.name, true, true
	case kserve && key == workload.ComponentLabel:
		return string(p.component), true, true
	case knative && (key == workload.ServiceLabel || key == workload.ConfigurationLabel):
		return p.service, true, true
	case knative && key == workload.RevisionLabel:
		return p.revision, true, true
	case knative && key == workload.GenerationLabel:
		return strconv.FormatInt(p.generation, 10), true, p.generation > 0
	case knative && (key == workload.ServiceLabel+"UID" || key == workload.ConfigurationLabel+"UID" || key == workload.RevisionLabel+"UID"):
		return "", true, false
	}
	return value, present, true
}

// withLabels finishes a Serverless or raw identity with the user's labels.
func (p *Pods) withLabels(labels map[string]string, paths check.Paths, problems field.ErrorList) (Pods, error) {
	if len(labels) > 0 {
		p.labels = labels
		if !check.AreLabels(labels) {
			problems = append(problems, check.LabelsAt(paths.InputLabel, labels)...)
		}
		if own, ok := labels[appLabel]; ok && p.revision != "" {
			p.app, p.ownApp = own, true
		}
	}
	return check.Built(*p, problems)
}

func (s *selection) add(key, value string) {
	s.labels[s.count] = label{key, value}
	s.count++
}

func (s *selection) list() []label {
	if s.given != nil {
		return s.given
	}
	return s.labels[:s.count]
}

func (s *selection) matchLabels() map[string]string {
	labels := make(map[string]string, len(s.list()))
	for _, l := range s.list() {
		labels[l.key] = l.value
	}
	return labels
}

// merged returns a map of its own. Cloning one is several times quicker than filling it.
func merged(base, over map[string]string) map[string]string {
	if len(base) == 0 {
		return maps.Clone(over)
	}
	all := maps.Clone(base)
	maps.Copy(all, over)
	return all
}
