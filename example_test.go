package berth_test

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth/berth"
	"github.com/berth/berth/placement"
)

func ExampleInvalidError() {
	_, err := placement.NewSpread().Require("zone", 0).Build()

	var invalid *berth.InvalidError
	if errors.As(err, &invalid) {
		fmt.Println(apierrors.IsInvalid(err), invalid.Problems[0].Field)
	}
	// Output: true topologySpreadConstraints[0].maxSkew
}
