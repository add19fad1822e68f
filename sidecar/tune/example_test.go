package tune_test

import (
	"fmt"

	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/sidecar"
	"github.com/berth/berth/sidecar/tune"
)

func Example() {
	deployment := testkit.Sample("deployment")
	tuning, _ := sidecar.NewTuning().IstioConcurrency(3).Build()
	_, _ = tune.Apply(deployment, tuning, tune.Options{})

	workload, _ := tune.Read(deployment, "", tune.Options{})
	prediction, err := sidecar.Cluster{}.Predict(workload)
	fmt.Println(prediction.EnvoyWorkers(64), err)
	// Output: 3 <nil>
}
