package platform

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/internal/apply"
	"github.com/berth/berth/rollout/internal/room"
)

// MaxMembers is the most services in one rollout.
const MaxMembers = 32

// Call is one rollout: a service that is updated in place, or some that take over from others behind the host's router.
type Call struct {
	Members []Member
	Policy  rollout.Policy
	// RouterPending says that the router has the percent, and it is not yet in force.
	BehindRouter, RouterPending bool
	// Rivals are the claims of other rollouts.
	Rivals []room.Claim
	// Answers are the objects that the API server has returned for the dry runs.
	Answers []runtime.Object
	// Unasked says that an abort follows from a failure. Retries says that a revision on which Knative has given up is to be tried again.
	Unasked, Retries bool
	// Stall is that of the last turn, or nil.
	Stall *rollout.Stall
	// WithoutLeases says that none may be written.
	WithoutLeases bool
	// Applier is the field manager for which the service is rolled out, if any.
	Applier apply.Applier
	// OneWrite says that another tool makes the update.
	OneWrite bool
}

// Member is one desired service.
type Member struct {
	Desired runtime.Object
	Options
}

func (m Member) open(root *field.Path) (*workload.Workload, error) {
	w, err := workload.OpenAt(root, m.Desired, workload.Updated, "rolled out", berth.Options{Cluster: m.Cluster})
	if err != nil {
		return nil, err
	}
	// The names go into selectors and paths.
	validate := validation.IsDNS1123Label
	if w.Kind.OwnerLabel == "" {
		validate = validation.IsDNS1123Subdomain
	}
	checkName := func(path *field.Path, name string) {
		if name != "" {
			w.Fail(check.Each(path, name, validate(name))...)
		}
	}
	checkName(w.PathOf("metadata", "name"), w.Name())
	checkName(w.PathOf("options", "Replaces"), m.Replaces)
	w.Field("metadata", "name").Require("")
	return w, w.Err()
}

// Open reads the desired services, and refuses those that cannot be one rollout.
func (call Call) Open() (all []*workload.Workload, _ error) {
	if count := len(call.Members); count == 0 {
		return nil, check.Error(field.Required(field.NewPath("services"), ""))
	} else if count > MaxMembers {
		return nil, check.Error(field.TooMany(field.NewPath("services"), count, MaxMembers))
	}
	var report check.Report
	named := map[[2]string]bool{}
	for i, member := range call.Members {
		w, err := member.open(call.rootOf(i))
		if err == nil {
			for _, name := range slices.Compact([]string{w.Name(), member.Replaces}) {
				if key := [2]string{w.Kind.Name, name}; named[key] {
					w.Fail(field.Duplicate(w.PathOf("metadata", "name"), name))
				} else {
					named[key] = name != ""
				}
			}
			all = append(all, w)
			if w.Namespace() != all[0].Namespace() {
				w.Field("metadata", "namespace").Reject("must be that of the first service, " + all[0].Namespace())
			}
			err = w.Err()
		}
		report.Record(nil, err)
	}
	return check.Built(all, report.Problems)
}

// rootOf returns where the caller has a member, which is nil for the only one.
func (call Call) rootOf(member int) *field.Path {
	if len(call.Members) == 1 {
		return nil
	}
	return field.NewPath("services").Index(member)
}

// Report returns what has been found in all services so far.
func Report(services []*Service) (berth.Findings, error) {
	var report check.Report
	for _, s := range services {
		report.Record(s.Desired.Findings, s.Desired.Err())
	}
	return check.Built(report.Findings, report.Problems)
}

// Options is what a service's look needs beside the objects. Package update describes the fields.
type Options struct {
	Now        time.Time
	Capacity   corev1.ResourceList
	Cluster    berth.Cluster
	Replaces   string
	NewPercent int
	Costs      map[berth.Component]corev1.ResourceList
	SkipRoom   bool
	Snapshot   snapshot.Snapshot
}

// hostsSnapshot returns the one that the host keeps, or nil.
func (o *Options) hostsSnapshot() *snapshot.Snapshot {
	if o.Snapshot.Keys() == nil {
		return nil
	}
	return &o.Snapshot
}
