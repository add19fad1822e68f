apiVersion: apps/v1
kind: Deployment
metadata:
  name: ranker
  namespace: ml
spec:
  replicas: 4
  selector:
    matchExpressions:
    - key: track
      operator: In
      values:
      - stable
      - lts
    matchLabels:
      app: ranker
  template:
    metadata:
      annotations:
        berth.berth.github.io/spread: '{"v":1,"data":[{"key":"topology.kubernetes.io/zone","when":"DoNotSchedule","labels":{"app":"ranker","track":"stable"},"matchLabelKey":"pod-template-hash","digest":"72a0218b81c9"},{"key":"kubernetes.io/hostname","when":"ScheduleAnyway","labels":{"app":"ranker","track":"stable"},"matchLabelKey":"pod-template-hash","digest":"c4f4f14fc61e"}]}'
        proxy.istio.io/config: |
          concurrency: 2
        sidecar.istio.io/proxyCPU: 500m
        sidecar.istio.io/proxyCPULimit: "2"
        sidecar.istio.io/proxyMemory: 128Mi
        sidecar.istio.io/proxyMemoryLimit: 1Gi
      labels:
        app: ranker
        team: search
        track: stable
    spec:
      containers:
      - image: example.com/ranker:1
        name: server
        ports:
        - containerPort: 8080
        resources:
          limits:
            nvidia.com/gpu: 1
          requests:
            cpu: 500m
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app: ranker
            track: stable
        matchLabelKeys:
        - pod-template-hash
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: DoNotSchedule
      - labelSelector:
          matchLabels:
            app: ranker
            track: stable
        matchLabelKeys:
        - pod-template-hash
        maxSkew: 2
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
