apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  annotations:
    serving.kserve.io/autoscalerClass: none
    serving.kserve.io/deploymentMode: RawDeployment
  name: sage
  namespace: ml
spec:
  predictor:
    affinity:
      podAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - labelSelector:
            matchExpressions:
            - key: component
              operator: In
              values:
              - predictor
            - key: serving.kserve.io/inferenceservice
              operator: In
              values:
              - sage
          matchLabelKeys:
          - isvc.generation
          topologyKey: rack
    annotations:
      berth.berth.github.io/colocation: '{"v":1,"data":["138886959c4a"]}'
      berth.berth.github.io/spread: '{"v":1,"data":[{"key":"topology.kubernetes.io/zone","when":"DoNotSchedule","labels":{"app":"isvc.sage-predictor"},"digest":"72a0218b81c9"},{"key":"kubernetes.io/hostname","when":"ScheduleAnyway","labels":{"app":"isvc.sage-predictor"},"digest":"c4f4f14fc61e"}]}'
      berth.berth.github.io/worker-colocation: '{"v":1,"data":["138886959c4a"]}'
      berth.berth.github.io/worker-spread: '{"v":1,"data":[{"key":"topology.kubernetes.io/zone","when":"ScheduleAnyway","labels":{"app":"isvc.sage-predictor-worker"},"digest":"d28faa2033c2"},{"key":"kubernetes.io/hostname","when":"ScheduleAnyway","labels":{"app":"isvc.sage-predictor-worker"},"digest":"c4f4f14fc61e"}]}'
      proxy.istio.io/config: |
        concurrency: 2
      sidecar.istio.io/proxyCPU: 500m
      sidecar.istio.io/proxyCPULimit: "2"
      sidecar.istio.io/proxyMemory: 128Mi
      sidecar.istio.io/proxyMemoryLimit: 1Gi
    model:
      modelFormat:
        name: huggingface
      storageUri: pvc://models/sage
    topologySpreadConstraints:
    - labelSelector:
        matchLabels:
          app: isvc.sage-predictor
      maxSkew: 1
      topologyKey: topology.kubernetes.io/zone
      whenUnsatisfiable: DoNotSchedule
    - labelSelector:
        matchLabels:
          app: isvc.sage-predictor
      maxSkew: 2
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
    workerSpec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchExpressions:
              - key: component
                operator: In
                values:
                - predictor
              - key: serving.kserve.io/inferenceservice
                operator: In
                values:
                - sage
            matchLabelKeys:
            - isvc.generation
            topologyKey: rack
      pipelineParallelSize: 3
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app: isvc.sage-predictor-worker
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
      - labelSelector:
          matchLabels:
            app: isvc.sage-predictor-worker
        maxSkew: 2
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
