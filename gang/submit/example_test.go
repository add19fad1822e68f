package submit_test

import (
	"context"
	"log/slog"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/submit"
)

var (
	ctx    = context.Background()
	config *rest.Config
	jobSet runtime.Object
)

func Example() {
	_ = func() error {
		submitter, err := submit.New(config, submit.Options{})
		if err != nil {
			return err
		}
		defer submitter.Close()
		racks, _ := gang.Colocate("rack").Build()
		return submitter.Follow(ctx, submit.Job{Object: jobSet, Colocation: racks})
	}
}

func ExampleSubmitter_Step() {
	submitter, _ := submit.New(config, submit.Options{})
	racks, _ := gang.Colocate("rack").Build()
	var last submit.Event

	event, err := submitter.Step(ctx, submit.Job{Object: jobSet, UID: last.UID, Colocation: racks})
	slog.Info("job", "event", event, "again in", event.Next, "error", err)
}
