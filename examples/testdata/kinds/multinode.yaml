apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: sage
  namespace: ml
  annotations:
    serving.kserve.io/deploymentMode: RawDeployment
    serving.kserve.io/autoscalerClass: none
spec:
  predictor:
    model:
      modelFormat: {name: huggingface}
      storageUri: pvc://models/sage
    workerSpec: {pipelineParallelSize: 3}
