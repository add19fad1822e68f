apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata: {name: poet, namespace: ml}
spec:
  model: {uri: "pvc://models/poet"}
  parallelism: {data: 6, dataLocal: 2}
  template:
    containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]
  worker:
    containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]
  prefill:
    replicas: 2
    template:
      containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]
