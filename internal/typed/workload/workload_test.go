package workload_test

import (
	"encoding/json"
	"math/rand"
	"reflect"
	"testing"

	"github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/record"
	. "github.com/berth/berth/internal/testkit"
	. "github.com/berth/berth/internal/workload"
)

// fill sets some of the fields below a value, often to a default.
func fill(random *rand.Rand, value reflect.Value, depth int) {
	switch kind, own := value.Kind(), value.Addr().Interface(); {
	case value.Type() == reflect.TypeFor[resource.Quantity]():
		*own.(*resource.Quantity) = resource.MustParse(Pick(random, "0", "1", "1000m", "2Gi", "1.5", "1e3", "1n"))
	case value.Type() == reflect.TypeFor[intstr.IntOrString]():
		*own.(*intstr.IntOrString) = intstr.Parse(Pick(random, "0", "80", "http", ""))
	case kind == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fill(random, value.Elem(), depth)
	case kind == reflect.Struct:
		for i := range value.NumField() {
			if f := value.Type().Field(i); f.IsExported() && f.Name != "FieldsV1" && (f.Anonymous || f.Type.Kind() == reflect.Struct || random.Intn(2+depth/2) == 0) {
				fill(random, value.Field(i), depth+1)
			}
		}
	case kind == reflect.Slice && value.Type().Elem().Kind() != reflect.Uint8:
		value.Set(reflect.MakeSlice(value.Type(), 2, 2).Slice(0, random.Intn(3)))
		for i := range value.Len() {
			fill(random, value.Index(i), 0)
		}
	case kind == reflect.Map:
		value.Set(reflect.MakeMap(value.Type()))
		for range random.Intn(4) {
			entry := reflect.New(value.Type().Elem()).Elem()
			fill(random, entry, depth)
			value.SetMapIndex(reflect.ValueOf(Pick(random, "cpu", "memory", "limits", "a<b", MinScale, record.Goal)).Convert(value.Type().Key()), entry)
		}
	case kind == reflect.String:
		value.SetString(Pick(random, "", "TCP", "v1", "v2", "triton", "user-container", "user-container-1", ModelContainer, "{\"a\":\n1}", "é&\\\u2028"))
	case kind == reflect.Bool:
		value.SetBool(random.Intn(2) == 0)
	case value.CanInt():
		value.SetInt(Pick[int64](random, 0, 1, 3, 300))
	}
}

func TestTypedAndUnstructuredHaveTheSameDigests(t *testing.T) {
	random, differ := rand.New(rand.NewSource(1)), 0
	for range 150 {
		knative, kserve := new(servingv1.Service), new(v1beta1.InferenceService)
		fill(random, reflect.ValueOf(&knative.Spec).Elem(), 0)
		fill(random, reflect.ValueOf(&kserve.Spec).Elem(), 0)
		for kind, typed := range map[*Kind]runtime.Object{KnativeService: knative, InferenceService: kserve} {
			typed.GetObjectKind().SetGroupVersionKind(kind.GroupKind().WithVersion(kind.Resource().Version))
			digestsOf := func(obj runtime.Object) (all [][2]string) {
				w, _ := kind.Open(obj, berth.Options{})
				for _, template := range w.Templates {
					exact, loose := template.Digests()
					all = append(all, [2]string{exact, loose})
				}
				return all
			}
			digests := digestsOf(typed)
			require.Equal(t, digests, digestsOf(&unstructured.Unstructured{Object: Must(plain.Copy(typed)).(map[string]any)}), "%s", Must(json.Marshal(typed)))
			if digests[0][0] != digests[0][1] {
				differ++
			}
		}
	}
	require.Greater(t, differ, 60)
}
