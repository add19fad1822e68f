package manifest_test

import (
	"fmt"

	"github.com/berth/berth/manifest"
)

func ExampleParse() {
	objects, _ := manifest.Parse([]byte("{apiVersion: apps/v1, kind: Deployment, metadata: {name: ranker}}\n---\n"))
	fmt.Println(len(objects), objects[0].GetName())
	// Output: 1 ranker
}
