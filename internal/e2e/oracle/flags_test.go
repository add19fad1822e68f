package oracle_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"
	"knative.dev/serving/pkg/apis/config"
	"knative.dev/serving/pkg/apis/serving"
	servingv1 "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

// complaints returns what Knative's validation says of a pod, with the flags at a value.
func complaints(t *testing.T, spec *corev1.PodSpec, value string, flags []placement.KnativeFlag) string {
	data := map[string]string{}
	for _, flag := range flags {
		data[string(flag)] = value
	}
	ctx := config.ToContext(t.Context(), &config.Config{Features: Must(config.NewFeaturesConfigFromMap(data))})
	return serving.ValidatePodSpec(ctx, *spec).Filter(apis.ErrorLevel).Error()
}

// allFlags reads them from Knative's source, so that a new release brings its own.
func allFlags(t *testing.T) (flags []placement.KnativeFlag) {
	dir := strings.TrimSpace(string(Must(exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", "knative.dev/serving/pkg/apis/config").Output())))
	for _, match := range regexp.MustCompile(`"((?:kubernetes\.|multi-container)[a-z-]*)"`).FindAllSubmatch(Must(os.ReadFile(dir+"/features.go")), -1) {
		flags = append(flags, placement.KnativeFlag(match[1]))
	}
	require.Greater(t, len(flags), 20)
	return flags
}

// eachField sets each field below a value in turn, calls visit, and puts the field back.
func eachField(value reflect.Value, path string, visit func(path string)) {
	before := reflect.New(value.Type()).Elem()
	before.Set(value)
	defer value.Set(before)
	switch value.Kind() {
	case reflect.Struct:
		for i := range value.NumField() {
			if value.Field(i).CanSet() {
				eachField(value.Field(i), path+"."+value.Type().Field(i).Name, visit)
			}
		}
		return
	case reflect.Pointer:
		if value.IsNil() {
			value.Set(reflect.New(value.Type().Elem()))
		}
		eachField(value.Elem(), path, visit)
		return
	case reflect.Slice:
		if value.Len() == 0 {
			value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		}
		for i := range value.Len() {
			eachField(value.Index(i), path, visit)
		}
		return
	case reflect.Map:
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(reflect.ValueOf("a").Convert(value.Type().Key()), reflect.Zero(value.Type().Elem()))
	case reflect.String:
		value.SetString("a")
	case reflect.Bool:
		value.SetBool(!value.Bool())
	default:
		value.Set(reflect.ValueOf(1).Convert(value.Type()))
	}
	visit(path)
}

func TestKnativeFlagsForEveryFieldOfAPod(t *testing.T) {
	const mounted = "name: c, image: image, ports: [{containerPort: 80}], volumeMounts: [{name: v, mountPath: /v, readOnly: true}]"
	all, needed := allFlags(t), map[placement.KnativeFlag]bool{}
	for _, base := range []string{
		"containers: [{name: c, image: image}]",
		"containers: [{name: c, image: image, env: [{name: A}]}]\ninitContainers: [{name: i, image: image}]",
		"containers: [{" + mounted + "}]\nvolumes: [{name: v}]",
		"containers: [{" + mounted + "}, {name: side, image: image}]\nvolumes: [{name: v, emptyDir: {}}]",
		"containers: [{" + mounted + "}]\nvolumes: [{name: v, persistentVolumeClaim: {claimName: c, readOnly: true}}]",
		"containers: [{" + strings.Replace(mounted, "readOnly", "mountPropagation: None, readOnly", 1) + "}]\nvolumes: [{name: v, emptyDir: {}}]",
	} {
		spec := Parse[corev1.PodSpec]("%s", base)
		eachField(reflect.ValueOf(spec).Elem(), "", func(path string) {
			// What Knative refuses under all its flags needs none.
			if complaints(t, spec, "enabled", all) != "" {
				return
			}
			service := &servingv1.Service{}
			service.Spec.Template.Spec.PodSpec = *spec
			ours := Must(placement.KnativeFlags(service, berth.Options{}))
			require.Empty(t, complaints(t, spec, "enabled", ours), "%s: %s", path, Must(json.Marshal(spec)))
			if strings.Contains(path, "StartupProbe") {
				return // A sidecar's needs a flag in Knative 1.23, and not yet in this release.
			}
			for i, flag := range ours {
				needed[flag] = true
				require.NotEmpty(t, complaints(t, spec, "enabled", slices.Delete(slices.Clone(ours), i, i+1)), "%s does not need %s", path, flag)
			}
			if len(ours) == 1 {
				assert.Equal(t, complaints(t, spec, "allowed", ours) == "", ours[0].EnabledIn(map[string]string{string(ours[0]): "Allowed"}), ours[0])
			}
		})
	}
	for _, flag := range all {
		onByDefault := flag == "multi-container" || flag == config.FeaturePodSpecEmptyDir
		assert.True(t, needed[flag] || onByDefault, "no pod needed %s", flag)
	}
}
