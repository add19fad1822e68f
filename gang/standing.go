package gang

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/fit/snapshot"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/record"
)

// standing is all that [Next] remembers of a job. It is an annotation on that.
type standing struct {
	// Submitted orders the jobs that wait. It is finer than the creationTimestamp, which stands in for it.
	Submitted *time.Time `json:"submitted,omitempty"`
	// HeldAt is the generation at which Berth has left the job suspended, or 0.
	HeldAt int64 `json:"heldAt,omitempty"`
	// Colocation lets others work out where it would go.
	Colocation storedColocation `json:"colocation"`
	// Shares are its claim, by role. IsUnpinned says that it has been started with colocation alone.
	Shares     map[string][]snapshot.Share `json:"shares,omitempty"`
	IsUnpinned bool                        `json:"unpinned,omitempty"`
	// LacksQuota says what it waits for while it is suspended. StuckSince is when it was first seen not to be whole while it ran.
	LacksQuota bool       `json:"lacksQuota,omitempty"`
	StuckSince *time.Time `json:"stuckSince,omitempty"`
	// Attempt counts its moves.
	Attempt int `json:"attempt,omitempty"`
	// Failures counts the starts in a row that failed for no reason that was counted. The next such start comes at RetryAt.
	Failures int        `json:"failures,omitempty"`
	RetryAt  *time.Time `json:"retryAt,omitempty"`
}

type storedColocation struct {
	Keys              []string              `json:"keys,omitempty"`
	AllKey            string                `json:"allWithin,omitempty"`
	BestEffort        bool                  `json:"bestEffort,omitempty"`
	Whole             bool                  `json:"whole,omitempty"`
	OnePerNode        bool                  `json:"onePerNode,omitempty"`
	ExclusiveKey      string                `json:"exclusiveAt,omitempty"`
	ByController      bool                  `json:"byAnnotation,omitempty"`
	Against           *metav1.LabelSelector `json:"against,omitempty"`
	AgainstNamespaces *metav1.LabelSelector `json:"againstNamespaces,omitempty"`
}

func storedFormOf(r *fit.Rules) storedColocation {
	return storedColocation{r.Keys, r.AllKey, r.BestEffort, r.Whole, r.OnePerNode, r.ExclusiveKey, r.ByController, r.Against, r.AgainstNamespaces}
}

func (s storedColocation) build() (Colocation, error) {
	return ColocationBuilder{hasAllKey: s.AllKey != "", c: Colocation{rules: fit.Rules{
		Keys: s.Keys, AllKey: s.AllKey, BestEffort: s.BestEffort, Whole: s.Whole, OnePerNode: s.OnePerNode,
		Exclusive: s.ExclusiveKey != "", ExclusiveKey: s.ExclusiveKey, ByController: s.ByController, Against: s.Against, AgainstNamespaces: s.AgainstNamespaces,
	}}}.Build()
}

func (v *view) standing() standing { return record.At[standing](v.Annotations().Key(record.Gang)) }

func (v *view) generation() int64 { return int64(v.Field("metadata", "generation").Int(0)) }

// isHeld reports whether it is Berth that has the job suspended. For a person to resume it and
// suspend it again takes two generations, and takes the field from our manager.
func (v *view) isHeld(state standing) bool {
	return state.HeldAt > 0 && v.IsSuspended() && (v.generation() < state.HeldAt+2 || v.managesSuspend())
}

func (v *view) managesSuspend() bool {
	return slices.ContainsFunc(v.Field("metadata", "managedFields").Items(), func(entry object.Node) bool {
		fields, _ := entry.Field("fieldsV1").Raw().(map[string]any)
		owned := object.Of(fields).Field().Key("f:spec")
		for _, name := range v.Kind.Batch.Suspend {
			owned = owned.Key("f:" + name)
		}
		return entry.Field("manager").Text() == record.FieldManager && owned.Exists()
	})
}

// submitted is zero for a manifest that has only been pinned.
func (v *view) submitted(state standing) time.Time {
	if state.Submitted != nil {
		return *state.Submitted
	}
	return object.Get[metav1.Time](v.Field("metadata", "creationTimestamp")).Time
}

// avoided returns the domains in which the job was stuck although they seemed to hold it.
func (v *view) avoided() []map[string]string {
	return record.At[[]map[string]string](v.Annotations().Key(record.Avoided))
}

// labelAsGang lets other processes find the job's claim without reading every job of the cluster.
func (v *view) labelAsGang() {
	// The API server gives a Job without labels those of its template.
	if v.runsToCompletion() && v.Kind.Batch.IsOwnJob && len(v.Labels().Strings()) == 0 {
		v.Labels().SetStrings(v.Templates[0].Labels())
	}
	v.Labels().Key(record.Gang).Set("true")
}
