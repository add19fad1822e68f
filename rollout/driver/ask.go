package driver

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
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
func (a *api) ask(ctx context.Context, dryRuns []rollout.DryRun) (_ *answers, err error) {
	said, client := new(answers), a.client
	if a.warningTo != nil {
		if client, err = a.warningTo(said); err != nil {
			return nil, err
		}
	}
	for _, dryRun := range dryRuns {
		write := berth.Write{Method: dryRun.Method, Resource: dryRun.Resource, Namespace: dryRun.Namespace, Name: dryRun.Name, Body: dryRun.Body}
		var stored *unstructured.Unstructured
		err := a.read(ctx, func(ctx context.Context) (err error) {
			stored, err = request(ctx, client, write, true)
			return err
		})
		switch refusal := dryRun.Refusal(err); {
		case passes(err):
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
