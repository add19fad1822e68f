apiVersion: apps/v1
kind: StatefulSet
metadata: {name: index, namespace: ml}
spec:
  replicas: 3
  serviceName: index
  selector:
    matchLabels: {app: index}
  template:
    metadata:
      labels: {app: index}
    spec:
      containers:
        - name: server
          image: example.com/index:1
          resources: {limits: {nvidia.com/gpu: 1}}
