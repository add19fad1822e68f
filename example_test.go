package berth_test

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth/berth"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/sidecar"
)

func ExampleParseSettings() {
	file := []byte("selectBy: stable\nsidecar: {activator: onlyAtZero}")

	settings, parseErr := berth.ParseSettings(file)
	spread, spreadErr := placement.FromSettings(settings).Build()
	tuning, tuningErr := sidecar.FromSettings(settings).Build()
	if err := errors.Join(parseErr, spreadErr, tuningErr); err != nil {
		panic(err)
	}

	fmt.Println(spread.SelectBy())
	fmt.Println(tuning.Annotations())
	// Output:
	// stable
	// map[autoscaling.knative.dev/target-burst-capacity:0] <nil>
}

func ExampleInvalidError() {
	_, err := placement.NewSpread().Require("zone", 0).Build()

	var invalid *berth.InvalidError
	if errors.As(err, &invalid) {
		fmt.Println(apierrors.IsInvalid(err), invalid.Problems[0].Field)
	}
	// Output: true topologySpreadConstraints[0].maxSkew
}
