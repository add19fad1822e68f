apiVersion: batch/v1
kind: Job
metadata: {name: tune, namespace: ml}
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/tune:1
          resources: {limits: {nvidia.com/gpu: 1}}
