package manifest_test

import (
	"fmt"

	"github.com/berth/berth"
	"github.com/berth/berth/manifest"
)

func ExampleParse() {
	objects, _ := manifest.Parse([]byte("{apiVersion: apps/v1, kind: Deployment, metadata: {name: ranker}}\n---\n"))
	fmt.Println(len(objects), objects[0].GetName())
	// Output: 1 ranker
}

func ExampleDiff() {
	const service = `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: churn}, spec: {template: {spec: {containers: [{image: "churn:%d"}]}}}}`
	objects, _ := manifest.Parse(fmt.Appendf(nil, service+"\n---\n"+service, 1, 2))
	before, after := objects[0], objects[1]

	difference, err := manifest.Diff(before, after, berth.Serverless)

	fmt.Println(difference.Changes, difference.Restarts, err)
	// Output: [{spec.template.spec.containers[0].image churn:1 churn:2}] [churn] <nil>
}
