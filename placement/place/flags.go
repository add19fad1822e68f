package place

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/placement"
)

// KnativeFlags is [placement.KnativeFlags] for all of an object's pods that Knative will run. Call it after Apply.
func KnativeFlags(obj runtime.Object, options Options) ([]placement.KnativeFlag, error) {
	w, err := open(obj, options)
	if err != nil {
		return nil, err
	}
	var flags []placement.KnativeFlag
	for _, t := range w.Templates {
		if t.Mode != berth.Serverless {
			continue
		}
		flags = append(flags, placement.KnativeFlags(t.Made())...)
		for _, volume := range t.Spec.Field("volumes").Items() {
			if volume.Field("image").Exists() {
				flags = append(flags, placement.ImageVolumeFlag)
			}
		}
	}
	slices.Sort(flags)
	return check.Built(slices.Compact(flags), w.Problems)
}
