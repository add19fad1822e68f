package placement_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/placement"
)

type builder interface {
	Build() (placement.Pods, error)
}

var (
	ksvc = placement.KnativeService
	isvc = placement.InferenceService
)

func a(n int) string { return strings.Repeat("a", n) }

func app(value string) map[string]string { return map[string]string{"app": value} }

func TestAppLabel(t *testing.T) {
	for want, b := range map[string]builder{
		"hello-00001":     ksvc("hello"),
		"hello-100000":    ksvc("hello").Generation(100000),
		"hello-example-1": ksvc("hello-example").RevisionName("hello-example-1"),
		"test-svc-0":      ksvc("test-svc").RevisionName("test-svc-0"),
		"myrouter":        ksvc("test-svc").RevisionName("test-svc-0").Labels(app("myrouter")),
		"":                ksvc("hello").Labels(app("")),
		a(57) + "-00001":  ksvc(a(57)),
		a(25) + "dc2f2f2462a0d72358b2f99389458606-00001": ksvc(a(58)),
		a(25) + "dc2f2f2462a0d72358b2f99389458606-00002": ksvc(a(58)).After(a(25) + "dc2f2f2462a0d72358b2f99389458606-00001"),

		"model-1-predictor-00001":                        isvc("model-1").Predictor().Serverless(),
		"model-1-transformer-00001":                      isvc("model-1").Transformer().Serverless().After(""),
		"model-1-explainer-00001":                        isvc("model-1").Explainer().Mode("Knative"),
		"sklearn-sample-s-36-predictor-default-00001":    isvc("sklearn-sample-s-36").Serverless().DefaultSuffix(),
		"m-predictor-default-00004":                      isvc("m").Serverless().DefaultSuffix().Generation(4),
		"m-predictor-00004":                              isvc("m").Serverless().After("m-predictor-00003"),
		"m-transformer-00001":                            isvc("m").Transformer().Mode(berth.ModelMesh),
		"component":                                      isvc("m").Serverless().Labels(app("runtime")).Labels(app("component")),
		a(47) + "-predictor-00001":                       isvc(a(47)).Serverless(),
		a(25) + "d86561556dd1957feb8ab50bb668ebc0-00001": isvc(a(48)).Serverless(),

		"isvc.model-1-predictor":                  isvc("model-1").RawDeployment(),
		"isvc.model-1-transformer":                isvc("model-1").Transformer().Mode("Standard").PredictorName("v2"),
		"isvc.sklearn-sample-1-predictor-default": isvc("sklearn-sample-1").RawDeployment().DefaultSuffix(),
		"isvc.isvc-mig-triton-1g18gb-predictor":   isvc("isvc-mig-triton-1g18gb").RawDeployment().Labels(app("bms-discovery")),
		"isvc.m-predictor-worker":                 isvc("m").Worker().RawDeployment(),
		"isvc.m-v2-predictor":                     isvc("m").RawDeployment().PredictorName("v2"),
		"isvc.m-v2-predictor-worker":              isvc("m").Worker().RawDeployment().PredictorName("v2"),
		"isvc." + a(48) + "-predictor":            isvc(a(48)).RawDeployment(),
	} {
		pods, err := b.Build()
		require.NoError(t, err, want)
		assert.Equal(t, want, pods.AppLabel())
	}
}

func TestWhatCannotWorkIsAnError(t *testing.T) {
	for field, builders := range map[string][]builder{
		"name": {ksvc(""), ksvc(a(64)), ksvc("1st"), ksvc("a.b"), ksvc("a-"), ksvc("A"), ksvc("é"), isvc(a(54)).Serverless(),
			isvc(a(49)).RawDeployment(), isvc(a(47)).Transformer().RawDeployment(), isvc(a(42)).Worker().RawDeployment(), isvc(a(41)).RawDeployment().DefaultSuffix()},
		"revisionName":          {ksvc("hello").RevisionName("other-1"), ksvc(a(62)).RevisionName(a(62) + "-0")},
		"generation":            {ksvc("a").Generation(0), isvc("a").Serverless().Generation(-1)},
		"latestCreatedRevision": {ksvc("a").After("a-0"), ksvc("a").After("b-00001"), ksvc("a").After("a-blue")},
		"mode":                  {isvc("a"), isvc("a").Mode("serverless"), isvc("a").Mode(berth.ModelMesh), isvc("a").Worker().Serverless()},
		"component":             {isvc("a").Serverless().Component("router")},
		"predictorName":         {isvc("a").RawDeployment().PredictorName("V2")},
		"labels[app]":           {ksvc("a").Labels(app("a b"))},
	} {
		for _, b := range builders {
			_, err := b.Build()
			Invalid(t, err, field)
		}
	}
}

func TestSelector(t *testing.T) {
	const pair = "serving.kserve.io/inferenceservice: m, component: predictor"
	for _, tc := range []struct {
		builder
		by         placement.SelectBy
		want, keys string
	}{
		{ksvc("s"), placement.ByApp, "{app: s-00001}", "null"},
		{ksvc("s").Labels(app("mine")), placement.ByApp, "{app: mine, serving.knative.dev/service: s}", "null"},
		{isvc("m").Serverless().Labels(app("mine")), placement.ByApp, "{app: mine, " + pair + "}", "null"},
		{ksvc("s"), placement.ByStableLabels, "{serving.knative.dev/service: s}", "[serving.knative.dev/revision]"},
		{isvc("m").Serverless(), placement.ByStableLabels, "{" + pair + "}", "[serving.knative.dev/revision]"},
		{isvc("m").Worker().RawDeployment(), placement.ByStableLabels, "{" + pair + "}", "[pod-template-hash]"},
	} {
		selector, keys, err := Must(tc.Build()).Selector(tc.by)
		require.NoError(t, err)
		Is(t, tc.want, selector.MatchLabels)
		Is(t, tc.keys, keys)
	}
	_, _, err := placement.Pods{}.Selector(placement.ByApp)
	Invalid(t, err, "pods")
}

func hotLabel(name string) func() {
	buffer, generation := make([]byte, 0, 64), int64(0)
	return func() {
		generation = generation%99_999 + 1
		buffer = placement.AppendRevisionName(buffer[:0], name, generation)
	}
}

func TestLabelAllocatesNothing(t *testing.T) {
	NoAllocations(t, hotLabel("churn-3-predictor"))
	NoAllocations(t, hotLabel(a(63)))
}

func BenchmarkHotLabel(b *testing.B) { Benchmark(b, hotLabel("churn-3-predictor")) }
