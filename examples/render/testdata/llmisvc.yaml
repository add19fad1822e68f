apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata:
  name: poet
  namespace: ml
spec:
  annotations:
    berth.berth.github.io/colocation: '{"v":1,"data":["7a4a8b38b3c7"]}'
    berth.berth.github.io/spread: '{"v":1,"data":[{"key":"topology.kubernetes.io/zone","when":"DoNotSchedule","labels":{"leaderworkerset.sigs.k8s.io/name":"poet-kserve-mn","leaderworkerset.sigs.k8s.io/worker-index":"0"},"digest":"72a0218b81c9"},{"key":"kubernetes.io/hostname","when":"ScheduleAnyway","labels":{"leaderworkerset.sigs.k8s.io/name":"poet-kserve-mn","leaderworkerset.sigs.k8s.io/worker-index":"0"},"digest":"c4f4f14fc61e"}]}'
    berth.berth.github.io/worker-colocation: '{"v":1,"data":["7a4a8b38b3c7"]}'
    proxy.istio.io/config: |
      concurrency: 2
    sidecar.istio.io/proxyCPU: 500m
    sidecar.istio.io/proxyCPULimit: "2"
    sidecar.istio.io/proxyMemory: 128Mi
    sidecar.istio.io/proxyMemoryLimit: 1Gi
  model:
    uri: pvc://models/poet
  parallelism:
    data: 6
    dataLocal: 2
  prefill:
    annotations:
      berth.berth.github.io/spread: '{"v":1,"data":[{"key":"topology.kubernetes.io/zone","when":"DoNotSchedule","labels":{"app.kubernetes.io/component":"llminferenceservice-workload-prefill","app.kubernetes.io/name":"poet"},"matchLabelKey":"pod-template-hash","digest":"72a0218b81c9"},{"key":"kubernetes.io/hostname","when":"ScheduleAnyway","labels":{"app.kubernetes.io/component":"llminferenceservice-workload-prefill","app.kubernetes.io/name":"poet"},"matchLabelKey":"pod-template-hash","digest":"c4f4f14fc61e"}]}'
      proxy.istio.io/config: |
        concurrency: 2
      sidecar.istio.io/proxyCPU: 500m
      sidecar.istio.io/proxyCPULimit: "2"
      sidecar.istio.io/proxyMemory: 128Mi
      sidecar.istio.io/proxyMemoryLimit: 1Gi
    replicas: 2
    template:
      containers:
      - name: main
        resources:
          limits:
            nvidia.com/gpu: 1
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: llminferenceservice-workload-prefill
            app.kubernetes.io/name: poet
        matchLabelKeys:
        - pod-template-hash
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: DoNotSchedule
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: llminferenceservice-workload-prefill
            app.kubernetes.io/name: poet
        matchLabelKeys:
        - pod-template-hash
        maxSkew: 2
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
  template:
    affinity:
      podAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - labelSelector:
            matchExpressions:
            - key: leaderworkerset.sigs.k8s.io/name
              operator: In
              values:
              - poet-kserve-mn
          matchLabelKeys:
          - leaderworkerset.sigs.k8s.io/group-key
          topologyKey: rack
    containers:
    - name: main
      resources:
        limits:
          nvidia.com/gpu: 1
    topologySpreadConstraints:
    - labelSelector:
        matchLabels:
          leaderworkerset.sigs.k8s.io/name: poet-kserve-mn
          leaderworkerset.sigs.k8s.io/worker-index: "0"
      maxSkew: 1
      topologyKey: topology.kubernetes.io/zone
      whenUnsatisfiable: DoNotSchedule
    - labelSelector:
        matchLabels:
          leaderworkerset.sigs.k8s.io/name: poet-kserve-mn
          leaderworkerset.sigs.k8s.io/worker-index: "0"
      maxSkew: 2
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
  worker:
    affinity:
      podAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - labelSelector:
            matchExpressions:
            - key: leaderworkerset.sigs.k8s.io/name
              operator: In
              values:
              - poet-kserve-mn
          matchLabelKeys:
          - leaderworkerset.sigs.k8s.io/group-key
          topologyKey: rack
    containers:
    - name: main
      resources:
        limits:
          nvidia.com/gpu: 1
