apiVersion: apps/v1
kind: Deployment
metadata: {name: ranker, namespace: ml}
spec:
  replicas: 2
  selector:
    matchLabels: {app: ranker}
  template:
    metadata:
      labels: {app: ranker}
    spec:
      containers:
        - name: server
          image: example.com/ranker:2
          readinessProbe:
            httpGet: {port: 8080}
          resources:
            limits: {nvidia.com/gpu: 1}
