package workload

import (
	"reflect"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/record"
)

// scalingFields are those of a component that reach only its autoscaler and its Deployment's strategy, without Knative.
var scalingFields = append([]string{"scaleTarget", "scaleMetric", "autoScaling", "containerConcurrency"}, BoundFields...)

// RestartsPodsOf reports whether writing the template in place of an earlier one makes new pods.
func (t Template) RestartsPodsOf(earlier Template) bool {
	own, before := t.Shape(), earlier.Shape()
	if t.Mode == berth.RawDeployment {
		own.at("spec").omit(scalingFields...)
		before.at("spec").omit(scalingFields...)
	}
	dropEmpty(map[string]any(own), "")
	dropEmpty(map[string]any(before), "")
	return !reflect.DeepEqual(own, before) || t.Annotation(record.Revision).Text() != earlier.Annotation(record.Revision).Text()
}
