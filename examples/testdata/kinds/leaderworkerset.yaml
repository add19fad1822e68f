apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: giant, namespace: ml}
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 3
    leaderTemplate:
      spec:
        containers:
          - name: server
            image: example.com/giant:1
            resources: {requests: {cpu: 2}, limits: {nvidia.com/gpu: 1}}
    workerTemplate:
      spec:
        containers:
          - name: shard
            image: example.com/giant:1
            resources: {requests: {cpu: 1}, limits: {nvidia.com/gpu: 1}}
