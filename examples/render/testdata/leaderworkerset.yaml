apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: giant
  namespace: ml
spec:
  leaderWorkerTemplate:
    leaderTemplate:
      metadata:
        annotations:
          berth.berth.github.io/colocation: '{"v":1,"data":["10605c944af7"]}'
          berth.berth.github.io/spread: '{"v":1,"data":[{"key":"topology.kubernetes.io/zone","when":"DoNotSchedule","labels":{"leaderworkerset.sigs.k8s.io/name":"giant","leaderworkerset.sigs.k8s.io/worker-index":"0"},"digest":"72a0218b81c9"},{"key":"kubernetes.io/hostname","when":"ScheduleAnyway","labels":{"leaderworkerset.sigs.k8s.io/name":"giant","leaderworkerset.sigs.k8s.io/worker-index":"0"},"digest":"c4f4f14fc61e"}]}'
          proxy.istio.io/config: |
            concurrency: 2
          sidecar.istio.io/proxyCPU: 500m
          sidecar.istio.io/proxyCPULimit: "2"
          sidecar.istio.io/proxyMemory: 128Mi
          sidecar.istio.io/proxyMemoryLimit: 1Gi
      spec:
        affinity:
          podAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector:
                matchExpressions:
                - key: leaderworkerset.sigs.k8s.io/name
                  operator: In
                  values:
                  - giant
              matchLabelKeys:
              - leaderworkerset.sigs.k8s.io/group-key
              topologyKey: rack
        containers:
        - image: example.com/giant:1
          name: server
          resources:
            limits:
              nvidia.com/gpu: 1
            requests:
              cpu: 2
        topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              leaderworkerset.sigs.k8s.io/name: giant
              leaderworkerset.sigs.k8s.io/worker-index: "0"
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
        - labelSelector:
            matchLabels:
              leaderworkerset.sigs.k8s.io/name: giant
              leaderworkerset.sigs.k8s.io/worker-index: "0"
          maxSkew: 2
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
    size: 3
    workerTemplate:
      metadata:
        annotations:
          berth.berth.github.io/colocation: '{"v":1,"data":["10605c944af7"]}'
          proxy.istio.io/config: |
            concurrency: 2
          sidecar.istio.io/proxyCPU: 500m
          sidecar.istio.io/proxyCPULimit: "2"
          sidecar.istio.io/proxyMemory: 128Mi
          sidecar.istio.io/proxyMemoryLimit: 1Gi
      spec:
        affinity:
          podAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector:
                matchExpressions:
                - key: leaderworkerset.sigs.k8s.io/name
                  operator: In
                  values:
                  - giant
              matchLabelKeys:
              - leaderworkerset.sigs.k8s.io/group-key
              topologyKey: rack
        containers:
        - image: example.com/giant:1
          name: shard
          resources:
            limits:
              nvidia.com/gpu: 1
            requests:
              cpu: 1
  replicas: 2
