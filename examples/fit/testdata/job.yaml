apiVersion: batch/v1
kind: Job
metadata:
  labels:
    berth.berth.github.io/gang: "true"
  name: tune
  namespace: ml
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        berth.berth.github.io/pin: '{"v":1,"data":{"nodeSelector":{"rack":"r2"},"soleKey":"rack"}}'
    spec:
      containers:
      - image: example.com/tune:1
        name: trainer
        resources:
          limits:
            nvidia.com/gpu: 1
      nodeSelector:
        rack: r2
      restartPolicy: Never
