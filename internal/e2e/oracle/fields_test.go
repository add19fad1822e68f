package oracle_test

import (
	"strings"
	"testing"

	kserve "github.com/kserve/kserve/pkg/apis/serving/v1beta1"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	knative "knative.dev/serving/pkg/apis/serving/v1"

	"github.com/berth/berth/internal/fit"
	"github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/internal/workload"
)

func doubtedFields[T any](ofKind []string) (paths []string) {
	for _, d := range fit.DoubtsOfFields(testkit.Filled[T](), ofKind) {
		paths = append(paths, d.Field)
	}
	return paths
}

// A field that a release adds fails here, until someone has decided whether it is counted, idle or a doubt.
func TestEveryFieldOfAPodSpecHasBeenDecidedOn(t *testing.T) {
	doubted := strings.Fields("volumes.ephemeral.volumeClaimTemplate.spec.selector volumes.ephemeral.volumeClaimTemplate.spec.volumeName")
	for _, disk := range strings.Fields(`awsElasticBlockStore azureDisk cinder fc flexVolume flocker gcePersistentDisk iscsi photonPersistentDisk
		portworxVolume quobyte rbd scaleIO storageos vsphereVolume`) {
		doubted = append(doubted, "volumes."+disk)
	}
	assert.ElementsMatch(t, doubted, doubtedFields[corev1.PodSpec](nil))
	assert.ElementsMatch(t, doubted, doubtedFields[knative.RevisionSpec](workload.KnativeService.OwnFields))
	ofKServe := workload.InferenceService.OwnFields
	assert.ElementsMatch(t, doubted, doubtedFields[kserve.PredictorSpec](ofKServe))
	assert.ElementsMatch(t, doubted, doubtedFields[kserve.WorkerSpec](ofKServe))
	assert.ElementsMatch(t, doubted, doubtedFields[kserve.TransformerSpec](ofKServe))
	assert.ElementsMatch(t, doubted, doubtedFields[kserve.ExplainerSpec](ofKServe))
}
