package testkit

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Sample returns a manifest of examples/testdata/kinds, after replacing each text by the next.
func Sample(name string, replacements ...string) *unstructured.Unstructured {
	_, here, _, _ := runtime.Caller(0)
	text := string(Must(os.ReadFile(filepath.Join(filepath.Dir(here), "../../examples/testdata/kinds", name+".yaml"))))
	for i := 0; i < len(replacements); i += 2 {
		if !strings.Contains(text, replacements[i]) {
			panic(name + " has no " + replacements[i])
		}
		text = strings.ReplaceAll(text, replacements[i], replacements[i+1])
	}
	return Object("%s", text)
}
