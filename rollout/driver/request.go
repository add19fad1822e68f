package driver

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/config"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/update"
)

// Rollout is one version to roll out. Its objects are not changed, and must not change during a call.
type Rollout struct {
	// Desired is of any kind that [update.Service] takes, typed or unstructured, to update in place or to create.
	Desired runtime.Object
	// Services takes its place where a new version takes over behind the Router, or to give a service's costs.
	Services []update.Service
	Router   Router

	// FieldManager has the objects end as a server-side apply by this manager leaves them, with its conflicts forced. Without one they end as after kubectl apply.
	FieldManager string

	// Settings are applied to a copy of each service, and their budgets are written at the end. They may be nil.
	// They also stand in for a Policy that is zero, and for the driver's Cluster.
	Settings *config.Config

	Policy rollout.Policy
	// Capacity is a limit for all its services together, old and new.
	Capacity corev1.ResourceList

	// StepTimeout is how long one step may take, or one Check. It defaults to 10 minutes and the time of
	// the pods' startup probes, or to a minute more than the progress deadline if that is longer.
	StepTimeout time.Duration
	// Hold is how long to stay at each percent once it is in force.
	Hold time.Duration
	// Check is called after each hold, last of all while there is still a way back. Its error ends the rollout.
	Check func(context.Context, Event) error
	// KeepFailed leaves a rollout that fails a check, is blocked, or has a write refused as it is, for a person to look at. Otherwise it goes back.
	KeepFailed bool
	// OnEvent learns of each change. Like Check it is called on the caller's goroutine, so it should be quick.
	OnEvent func(Event)
}

func (r *Rollout) completed() Rollout {
	whole := *r
	if r.Settings != nil && reflect.ValueOf(r.Policy).IsZero() {
		whole.Policy = r.Settings.Policy
	}
	return whole
}

// asksAlike reports whether another request differs in nothing but its objects, its router and its functions.
func (r *Rollout) asksAlike(other *Rollout) bool {
	options := func(r *Rollout) Rollout {
		return Rollout{
			FieldManager: r.FieldManager, Settings: r.Settings, Policy: r.Policy, Capacity: r.Capacity,
			StepTimeout: r.StepTimeout, Hold: r.Hold, KeepFailed: r.KeepFailed,
		}
	}
	bothCheck := (r.Check == nil) == (other.Check == nil)
	return bothCheck && slices.Equal(r.replaced(), other.replaced()) && reflect.DeepEqual(options(r), options(other))
}

// copyServices gives the request objects of its own.
func (r *Rollout) copyServices() {
	r.Services = slices.Clone(r.services())
	r.Desired = nil
	for i, s := range r.Services {
		r.Services[i].Desired = s.Desired.DeepCopyObject()
	}
}

func (r *Rollout) services() []update.Service {
	if r.Desired != nil {
		return []update.Service{{Desired: r.Desired}}
	}
	return r.Services
}

// replaced returns for each service the name of the one that it replaces, or "".
func (r *Rollout) replaced() (names []string) {
	for _, s := range r.services() {
		names = append(names, s.Replaces)
	}
	return names
}

func (d *Driver) checkClient() error {
	if d.client == nil {
		return check.Error(field.Required(field.NewPath("driver"), "make it with New, or with ForClient and a client"))
	}
	return nil
}

func (d *Driver) validate(r *Rollout) error {
	if err := d.checkClient(); err != nil {
		return err
	}
	var report check.Report
	replaced := r.replaced()
	if r.Desired != nil && r.Services != nil {
		report.Forbid(field.NewPath("Services"), "give either Desired or Services")
	} else if len(replaced) == 0 {
		report.Fail(field.Required(field.NewPath("Desired"), ""))
	}
	replaces := cmp.Or(replaced...) != ""
	if r.Router == nil && (replaces || len(replaced) > 1) {
		report.Fail(field.Required(field.NewPath("Router"), "it moves the traffic to services that replace others"))
	} else if r.Router != nil && !replaces {
		report.Forbid(field.NewPath("Router"), "no service replaces another")
	}
	checkDuration := func(name string, duration time.Duration) {
		if duration < 0 {
			report.Fail(field.Invalid(field.NewPath(name), duration.String(), "must not be negative"))
		}
	}
	report.Fail(metav1validation.ValidateFieldManager(r.FieldManager, field.NewPath("FieldManager"))...)
	checkDuration("StepTimeout", r.StepTimeout)
	checkDuration("Hold", r.Hold)
	checkDuration("options.Poll", d.options.Poll)
	if route, is := r.Router.(*route); is {
		report.Fail(route.problems()...)
	}
	return report.Err()
}

// checkNamespace takes an empty one for all.
func checkNamespace(name, namespace string) field.ErrorList {
	if namespace == "" {
		return nil
	}
	return check.Each(field.NewPath(name), namespace, validation.IsDNS1123Label(namespace))
}
