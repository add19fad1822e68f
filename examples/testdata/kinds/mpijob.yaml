apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: allreduce
  namespace: ml
spec:
  slotsPerWorker: 1
  runPolicy:
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
          - name: launcher
            image: example.com/allreduce:1
            command: [mpirun, -np, "3", python, train.py]
            resources:
              requests: {cpu: 500m}
    Worker:
      replicas: 3
      template:
        spec:
          containers:
          - name: worker
            image: example.com/allreduce:1
            resources:
              limits: {nvidia.com/gpu: 1}
