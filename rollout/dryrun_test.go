package rollout_test

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
)

func TestARefusalNamesTheFieldThatItsTextHas(t *testing.T) {
	for message, path := range map[string]string{
		`admission webhook "validation.webhook.serving.knative.dev" denied the request: validation failed: missing field(s): spec.template.spec.containers[0].image`: "spec.template.spec.containers[0].image",
		`strict decoding error: unknown field "spec.template.spec.nodeSelecter"`:                                                                                     "spec.template.spec.nodeSelecter",
		`admission webhook "policy.example.com" denied the request: not on Fridays`:                                                                                  "churn",
	} {
		Invalid(t, rollout.DryRun{Name: "churn"}.Refusal(apierrors.NewBadRequest(message)), path)
	}
}
