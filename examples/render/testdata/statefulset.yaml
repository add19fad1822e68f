apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: index
  namespace: ml
spec:
  replicas: 3
  selector:
    matchLabels:
      app: index
  serviceName: index
  template:
    metadata:
      annotations:
        berth.berth.github.io/spread: '{"v":1,"data":[{"key":"topology.kubernetes.io/zone","when":"DoNotSchedule","labels":{"app":"index"},"digest":"72a0218b81c9"},{"key":"kubernetes.io/hostname","when":"ScheduleAnyway","labels":{"app":"index"},"digest":"c4f4f14fc61e"}]}'
        proxy.istio.io/config: |
          concurrency: 2
        sidecar.istio.io/proxyCPU: 500m
        sidecar.istio.io/proxyCPULimit: "2"
        sidecar.istio.io/proxyMemory: 128Mi
        sidecar.istio.io/proxyMemoryLimit: 1Gi
      labels:
        app: index
    spec:
      containers:
      - image: example.com/index:1
        name: server
        resources:
          limits:
            nvidia.com/gpu: 1
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app: index
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: DoNotSchedule
      - labelSelector:
          matchLabels:
            app: index
        maxSkew: 2
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
