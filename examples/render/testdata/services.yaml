apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  labels:
    release: "12"
  name: fraud-12
spec:
  predictor:
    annotations:
      autoscaling.knative.dev/target: "20"
      autoscaling.knative.dev/target-burst-capacity: "0"
      berth.berth.github.io/revision: '{"v":1,"data":{"generation":1,"exact":"e74ed6c86359","loose":"e74ed6c86359"}}'
      berth.berth.github.io/spread: '{"v":1,"data":[{"key":"topology.kubernetes.io/zone","when":"DoNotSchedule","labels":{"app":"fraud-12-predictor-00001"},"digest":"72a0218b81c9"},{"key":"kubernetes.io/hostname","when":"ScheduleAnyway","labels":{"app":"fraud-12-predictor-00001"},"digest":"c4f4f14fc61e"}]}'
      proxy.istio.io/config: |
        concurrency: 2
      queue.sidecar.serving.knative.dev/cpu-resource-request: 250m
      queue.sidecar.serving.knative.dev/memory-resource-request: 128Mi
      sidecar.istio.io/proxyCPU: 500m
      sidecar.istio.io/proxyCPULimit: "2"
      sidecar.istio.io/proxyMemory: 128Mi
      sidecar.istio.io/proxyMemoryLimit: 1Gi
    maxReplicas: 6
    minReplicas: 2
    model:
      modelFormat:
        name: sklearn
      storageUri: s3://models/fraud/12
    topologySpreadConstraints:
    - labelSelector:
        matchLabels:
          app: fraud-12-predictor-00001
      maxSkew: 1
      topologyKey: topology.kubernetes.io/zone
      whenUnsatisfiable: DoNotSchedule
    - labelSelector:
        matchLabels:
          app: fraud-12-predictor-00001
      maxSkew: 2
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
  transformer:
    annotations:
      autoscaling.knative.dev/target: "20"
      autoscaling.knative.dev/target-burst-capacity: "0"
      berth.berth.github.io/revision: '{"v":1,"data":{"generation":1,"exact":"081f389f89d8","loose":"128fb21074f7"}}'
      berth.berth.github.io/spread: '{"v":1,"data":[{"key":"topology.kubernetes.io/zone","when":"DoNotSchedule","labels":{"app":"fraud-12-transformer-00001"},"digest":"72a0218b81c9"},{"key":"kubernetes.io/hostname","when":"ScheduleAnyway","labels":{"app":"fraud-12-transformer-00001"},"digest":"c4f4f14fc61e"}]}'
      proxy.istio.io/config: |
        concurrency: 2
      queue.sidecar.serving.knative.dev/cpu-resource-request: 250m
      queue.sidecar.serving.knative.dev/memory-resource-request: 128Mi
      sidecar.istio.io/proxyCPU: 500m
      sidecar.istio.io/proxyCPULimit: "2"
      sidecar.istio.io/proxyMemory: 128Mi
      sidecar.istio.io/proxyMemoryLimit: 1Gi
    containers:
    - image: example.com/features:12
      name: kserve-container
    maxReplicas: 6
    minReplicas: 2
    topologySpreadConstraints:
    - labelSelector:
        matchLabels:
          app: fraud-12-transformer-00001
      maxSkew: 1
      topologyKey: topology.kubernetes.io/zone
      whenUnsatisfiable: DoNotSchedule
    - labelSelector:
        matchLabels:
          app: fraud-12-transformer-00001
      maxSkew: 2
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  annotations:
    serving.kserve.io/deploymentMode: Standard
  name: embedder
spec:
  predictor:
    annotations:
      berth.berth.github.io/spread: '{"v":1,"data":[{"key":"topology.kubernetes.io/zone","when":"DoNotSchedule","labels":{"app":"isvc.embedder-predictor"},"digest":"72a0218b81c9"},{"key":"kubernetes.io/hostname","when":"ScheduleAnyway","labels":{"app":"isvc.embedder-predictor"},"digest":"c4f4f14fc61e"}]}'
      proxy.istio.io/config: |
        concurrency: 2
      sidecar.istio.io/proxyCPU: 500m
      sidecar.istio.io/proxyCPULimit: "2"
      sidecar.istio.io/proxyMemory: 128Mi
      sidecar.istio.io/proxyMemoryLimit: 1Gi
    containers:
    - image: example.com/embedder:4
      name: kserve-container
    deploymentStrategy:
      type: Recreate
    maxReplicas: 6
    minReplicas: 2
    topologySpreadConstraints:
    - labelSelector:
        matchLabels:
          app: isvc.embedder-predictor
      maxSkew: 1
      topologyKey: topology.kubernetes.io/zone
      whenUnsatisfiable: DoNotSchedule
    - labelSelector:
        matchLabels:
          app: isvc.embedder-predictor
      maxSkew: 2
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
---
apiVersion: v1
data:
  review: "0.80"
kind: ConfigMap
metadata:
  name: thresholds
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: checkout-router
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/max-scale: "6"
        autoscaling.knative.dev/min-scale: "2"
        autoscaling.knative.dev/target: "20"
        autoscaling.knative.dev/target-burst-capacity: "0"
        berth.berth.github.io/spread: '{"v":1,"data":[{"key":"topology.kubernetes.io/zone","when":"DoNotSchedule","labels":{"app":"checkout","serving.knative.dev/service":"checkout-router"},"digest":"72a0218b81c9"},{"key":"kubernetes.io/hostname","when":"ScheduleAnyway","labels":{"app":"checkout","serving.knative.dev/service":"checkout-router"},"digest":"c4f4f14fc61e"}]}'
        proxy.istio.io/config: |
          concurrency: 2
        queue.sidecar.serving.knative.dev/cpu-resource-request: 250m
        queue.sidecar.serving.knative.dev/memory-resource-request: 128Mi
        sidecar.istio.io/proxyCPU: 500m
        sidecar.istio.io/proxyCPULimit: "2"
        sidecar.istio.io/proxyMemory: 128Mi
        sidecar.istio.io/proxyMemoryLimit: 1Gi
      labels:
        app: checkout
    spec:
      containers:
      - image: example.com/router:2
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app: checkout
            serving.knative.dev/service: checkout-router
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: DoNotSchedule
      - labelSelector:
          matchLabels:
            app: checkout
            serving.knative.dev/service: checkout-router
        maxSkew: 2
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
