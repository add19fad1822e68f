apiVersion: batch/v1
kind: Job
metadata:
  name: tune
  namespace: ml
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        berth.berth.github.io/colocation: '{"v":1,"data":["216f81cf8574"]}'
    spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchExpressions:
              - key: batch.kubernetes.io/job-name
                operator: In
                values:
                - tune
            topologyKey: rack
      containers:
      - image: example.com/tune:1
        name: trainer
        resources:
          limits:
            nvidia.com/gpu: 1
      restartPolicy: Never
