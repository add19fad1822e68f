package driver

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/kube"
	"github.com/berth/berth/rollout"
)

// answers is what the API server has said to a run's dry runs.
type answers struct {
	objects  []runtime.Object
	findings berth.Findings
}

// HandleWarningHeader makes a finding of a warning.
func (a *answers) HandleWarningHeader(_ int, _, text string) {
	a.findings = append(a.findings, berth.Finding{Code: rollout.CodeServerWarning, Field: "Desired", Message: text, Cure: "change the manifest as the warning says"})
}

// needsAnswers reports whether there is something to ask: a write may follow, or a guess says that none need.
func needsAnswers(v *view) bool {
	guessed := slices.ContainsFunc(v.Orders, func(o order) bool { return o.Assumed })
	return !v.backward && (v.Step.Action != rollout.ActionDone || guessed)
}

// ask makes the dry runs. If the cluster would refuse the manifest, the error is a [*WriteError] that names the fields.
func ask(ctx context.Context, client *kube.Client, dryRuns []rollout.DryRun) (*answers, error) {
	said := new(answers)
	for _, dryRun := range dryRuns {
		write := berth.Write{Method: dryRun.Method, Resource: dryRun.Resource, Namespace: dryRun.Namespace, Name: dryRun.Name, Body: dryRun.Body}
		stored, err := client.DryRun(ctx, write, said)
		switch refusal := dryRun.Refusal(err); {
		case kube.IsTransient(err):
			return nil, &WriteError{write, err}
		case refusal != nil:
			return nil, &WriteError{write, refusal}
		case dryRun.Unanswered(err):
			said.findings = append(said.findings, berth.Finding{
				Code: rollout.CodeNotRead, Field: cmp.Or(dryRun.Field, "Desired"), Cure: "grant the driver's rights in the namespace",
				Message: "the dry run " + write.String() + " is not allowed, so the cluster may yet refuse the manifest",
			})
		case err == nil:
			said.objects = append(said.objects, stored)
		}
	}
	return said, nil
}
