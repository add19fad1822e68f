// Package record reads and writes the annotations in which Berth remembers what
// it wrote. Their formats are released: a change needs a new version and a migration.
package record

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/object"
	"github.com/berth/berth/internal/slab"
)

// The annotation keys.
const (
	Prefix = "berth.berth.github.io/"
	Spread = Prefix + "spread"
	// Previous is on a Lease of its own until a rollout is over. An earlier release kept it on the workload.
	Previous = Prefix + "previous"
	// Settled says at which generation a workload was last given all of a manifest's spec.
	Settled    = Prefix + "settled"
	Revision   = Prefix + "revision"
	Colocation = Prefix + "colocation"
	Pin        = Prefix + "pin"
	Markers    = Prefix + "markers"
	Avoided    = Prefix + "avoided"
	Goal       = Prefix + "goal"
	Cut        = Prefix + "cut"
	Adoption   = Prefix + "adoption"
	// Gang is the label of a job that may have a claim to room, and the annotation with how it stands once it has been submitted.
	Gang = Prefix + "gang"
	// Attempt is the label that tells a job's pods from those before its last move.
	Attempt = Prefix + "attempt"
	// Successor is on a Lease of its own while a JobSet is made anew.
	Successor = Prefix + "successor"
	// BudgetOf is the label of a PodDisruptionBudget that Berth has made. It names the workload.
	BudgetOf = Prefix + "budget-of"
	// Rollout sits on the driver's Lease.
	Rollout = Prefix + "rollout"
	// Unfinished is that Lease's label while the rollout is, and Request has what is needed to take it back.
	Unfinished = Prefix + "unfinished"
	Request    = Prefix + "request"
	// Pace is on that Lease too, with the times of a rollout that is taken step by step. Lent has other tools' last-applied annotations during one for a field manager.
	Pace = Prefix + "pace"
	Lent = Prefix + "lent"
	// Parked is the label of a Deployment that keeps a revision from having pods. It names the revision.
	// On a placeholder it is an annotation too.
	Parked = Prefix + "parked"
	// Audited makes a template another one, in an audit's question. It is never written.
	Audited = Prefix + "audited"
	// Outage is the finalizer that an earlier release put on a revision.
	Outage = Prefix + "outage"
	// Unpinned sits under Knative's prefix because any other annotation on a
	// Revision reaches its pods, and so restarts them.
	Unpinned = "autoscaling.knative.dev/berth-unpinned"
)

// FieldManager is the name under which the driver writes.
const FieldManager = "berth"

const version = 1

type envelope[T any] struct {
	Version int `json:"v"`
	Data    T   `json:"data"`
}

// Encode returns the annotation's text. T must be plain data.
func Encode[T any](data T) string {
	text, _ := json.Marshal(envelope[T]{version, data})
	return string(text)
}

// Read decodes a template's annotation under key. An absent one yields the zero T.
func Read[T any](annotations map[string]string, key string, paths check.Paths) (none T, _ field.ErrorList) {
	if text, given := annotations[key]; given {
		return decode[T](text, paths.Annotation(key))
	}
	return none, nil
}

// Peek is Read for a caller that leaves a bad record for another to report.
func Peek[T any](annotations map[string]string, key string) T {
	data, _ := Read[T](annotations, key, check.Paths{})
	return data
}

// At is Read for an annotation in an object, whose document learns of any problem.
func At[T any](annotation object.Node) (data T) {
	if annotation.Exists() {
		var problems field.ErrorList
		data, problems = decode[T](annotation.Text(), annotation.Path())
		annotation.Doc().Fail(problems...)
	}
	return data
}

func decode[T any](text string, path *field.Path) (none T, _ field.ErrorList) {
	var read envelope[T]
	if err := json.Unmarshal([]byte(text), &read); err != nil || read.Version != version {
		return none, field.ErrorList{field.Invalid(path, text, "is not a record of format 1: it was edited, or written by a newer Berth; restore or remove it")}
	}
	return read.Data, nil
}

// Digest returns a short fingerprint of plain data.
func Digest[T any](data T) string {
	text, _ := json.Marshal(data)
	return DigestOfJSON(text)
}

// DigestOfJSON is Digest of what the text is the JSON of.
func DigestOfJSON(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:6])
}

// Again returns a value for Goal that has the digest, and yet differs from the plain one by a mark.
func Again(digest, mark string) string { return digest + "." + mark }

// DigestIn returns the digest in a value of Goal.
func DigestIn(goal string) string {
	digest, _, _ := strings.Cut(goal, ".")
	return digest
}

// Put sets an annotation or label, or with an empty value removes it, and returns the map.
func Put(entries map[string]string, key, value string) map[string]string {
	if value == "" {
		delete(entries, key)
	} else {
		slab.Put(&entries, key, value)
	}
	return entries
}
