package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
)

// DryRun asks the API server what it would make of a write. It changes nothing, and has no
// method that yields a plain path, so that it cannot be sent as a write by mistake.
type DryRun struct {
	_ [0]func()
	// Method is PATCH or POST.
	Method    string                      `json:"method"`
	Resource  schema.GroupVersionResource `json:"resource"`
	Namespace string                      `json:"namespace"`
	Name      string                      `json:"name"`
	// Body is a JSON merge patch, or the object to create.
	Body []byte `json:"body"`
	// Field is the part of the manifest of which a controller will make this object. It is empty for the manifest's own object.
	Field string `json:"field,omitempty"`
}

func (d DryRun) write() berth.Write {
	return berth.Write{Method: d.Method, Resource: d.Resource, Namespace: d.Namespace, Name: d.Name}
}

// URI returns the request's path, with the query that makes it a dry run with strict field validation.
func (d DryRun) URI() string {
	return d.write().Path() + "?dryRun=" + metav1.DryRunAll + "&fieldValidation=" + metav1.FieldValidationStrict
}

// ContentType returns the media type of the body.
func (d DryRun) ContentType() string { return d.write().ContentType() }

// String returns the method, the resource and the name.
func (d DryRun) String() string { return d.write().String() + " (dry run)" }

var (
	// A quota objects last, so all else has passed. The rollout counts the quota's room itself.
	byQuota = regexp.MustCompile(`(exceeded|failed|status unknown for) quota`)
	// Knative's webhook tries a pod that lacks the template's labels, so what a policy says of that pod proves nothing.
	byPodPolicy = regexp.MustCompile(`(?s)dry run failed.*denied`)
	byPolicy    = regexp.MustCompile(`admission webhook "[^"]*" denied|ValidatingAdmissionPolicy`)
	byRights    = regexp.MustCompile(`cannot (create|patch) resource`)
	// Webhooks and strict decoding name the field only in their text.
	pathInMessage = regexp.MustCompile(`\b(spec|metadata)(\.[\w-]+|\[\w+\])+`)
	// The server quotes the whole patched object in an error about one field, secrets and all.
	quotedObject = regexp.MustCompile(`^Invalid value: "(?:[^"\\]|\\.)*": `)
)

// Unanswered reports whether the error says that the caller may not ask.
func (d DryRun) Unanswered(err error) bool {
	return apierrors.IsForbidden(err) && byRights.MatchString(err.Error())
}

// Refusal returns what the API server's error means for the rollout. It is nil if the manifest is not at fault, as under
// a full quota. It is a [*berth.InvalidError] if the cluster would refuse the manifest. Any other error is returned as it is.
func (d DryRun) Refusal(err error) error {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return err
	}
	refused := apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsForbidden(err)
	switch text := err.Error(); {
	case d.write().Stale(err), d.Unanswered(err), byQuota.MatchString(text), byPodPolicy.MatchString(text), d.isStandInsFault(text):
		return nil
	case !refused:
		return err
	}
	return check.Error(d.problemsIn(status.Status())...)
}

// isStandInsFault reports whether a policy other than Knative's has refused what only resembles the object that KServe will make.
func (d DryRun) isStandInsFault(message string) bool {
	policy := byPolicy.FindString(message)
	return d.Field != "" && policy != "" && !strings.Contains(policy, ".serving.knative.dev")
}

func (d DryRun) problemsIn(status metav1.Status) (problems field.ErrorList) {
	causes := ptr.Deref(status.Details, metav1.StatusDetails{}).Causes
	if len(causes) == 0 {
		causes = []metav1.StatusCause{{Message: status.Message}}
	}
	for _, cause := range causes {
		path, message := cause.Field, cause.Message
		if path == "patch" {
			path, message = "", quotedObject.ReplaceAllString(message, "")
		}
		if path == "" && d.Field == "" {
			path = pathInMessage.FindString(message)
		}
		detail := "the cluster refuses it: " + message
		if d.Field != "" {
			path, detail = d.Field, fmt.Sprintf("the cluster refuses the %s that KServe makes of it: %s", d.Resource.GroupResource(), strings.TrimSpace(path+" "+message))
		}
		problems = append(problems, &field.Error{Type: field.ErrorTypeForbidden, Field: cmp.Or(path, d.Name), BadValue: "", Detail: detail})
	}
	return problems
}
