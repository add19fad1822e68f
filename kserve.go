package berth

import "k8s.io/apimachinery/pkg/util/validation/field"

// Mode is how KServe runs an InferenceService.
type Mode string

// The modes, in the spelling that every KServe release accepts.
const (
	Serverless    Mode = "Serverless"
	RawDeployment Mode = "RawDeployment"
	ModelMesh     Mode = "ModelMesh"
)

// ParseMode reads a mode in either of KServe's spellings: Knative is Serverless
// and Standard is RawDeployment. Letter case matters, as it does to KServe, which
// would silently take any other text for the cluster's default.
func ParseMode(text string) (Mode, error) {
	switch text {
	case "Serverless", "Knative":
		return Serverless, nil
	case "RawDeployment", "Standard":
		return RawDeployment, nil
	case "ModelMesh":
		return ModelMesh, nil
	}
	return "", invalid(field.NotSupported(field.NewPath("mode"), text, []string{"Serverless", "Knative", "RawDeployment", "Standard", "ModelMesh"}))
}

// Component is a part of an InferenceService that has pods of its own.
type Component string

// The components. Worker stands for the workers of a multi-node predictor.
const (
	Predictor   Component = "predictor"
	Transformer Component = "transformer"
	Explainer   Component = "explainer"
	Worker      Component = "worker"
)
