package berth_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout"
)

func TestAnErrorListsEveryProblemAsA422(t *testing.T) {
	_, err := rollout.NewPlan().From(-1).Capacity(1).Build()
	err = fmt.Errorf("wrapped: %w", err)
	var first *field.Error
	require.ErrorAs(t, err, &first)
	assert.Equal(t, "from", first.Field)

	var status apierrors.APIStatus
	require.True(t, errors.As(err, &status) && apierrors.IsInvalid(err))
	assert.EqualValues(t, http.StatusUnprocessableEntity, status.Status().Code)
	assert.Equal(t, "to", status.Status().Details.Causes[1].Field)
}

func TestAMessageNamesTheFirstProblemsAndCountsTheRest(t *testing.T) {
	var err berth.InvalidError
	for i := range 3000 {
		err.Problems = append(err.Problems, field.Invalid(field.NewPath("items").Index(i), strings.Repeat("x", 5000), "is wrong"))
	}
	assert.Regexp(t, `^items\[0\].*items\[9\][^;]*is wrong; and 2990 more$`, err.Error())
	assert.Less(t, len(err.Error()), 10_000)
	assert.Len(t, err.Status().Details.Causes, 3000)
}

func TestVersion(t *testing.T) {
	version := Must(berth.ParseVersion("v1.30.2-gke.1"))
	assert.Equal(t, [3]bool{true, false, false}, [3]bool{version.Before(1, 31), version.Before(1, 30), berth.Version{}.Before(9, 9)})
	const both = `["1.30","current"]`
	assert.Equal(t, []berth.Version{version, {}}, *Parse[[]berth.Version](both))
	Is(t, both, []berth.Version{version, {}})
	for _, text := range []string{"", "1", "latest", "0.0"} {
		_, err := berth.ParseVersion(text)
		Invalid(t, err, "version")
	}
}

func TestNoFindingsAreAnEmptyList(t *testing.T) {
	assert.Equal(t, "[]", string(Must(json.Marshal(berth.Findings(nil)))))
	Is(t, "[{code: a, field: b, message: c, cure: d}]", berth.Findings{{Code: "a", Field: "b", Message: "c", Cure: "d"}})
}

func TestOnlyAStaleReadIsWorthAnotherLook(t *testing.T) {
	resource := schema.GroupResource{Resource: "services"}
	conflict, missing, exists := apierrors.NewConflict(resource, "m", nil), apierrors.NewNotFound(resource, "m"), apierrors.NewAlreadyExists(resource, "m")
	for method, want := range map[string][]error{http.MethodPatch: {conflict, missing}, http.MethodDelete: {conflict, missing}, http.MethodPost: {conflict, exists}} {
		all := []error{nil, conflict, missing, exists, apierrors.NewForbidden(resource, "m", nil)}
		assert.Equal(t, want, slices.DeleteFunc(all, func(err error) bool { return !berth.Write{Method: method}.Stale(err) }), method)
	}
}
