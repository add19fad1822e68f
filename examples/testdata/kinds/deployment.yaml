apiVersion: apps/v1
kind: Deployment
metadata: {name: ranker, namespace: ml}
spec:
  replicas: 4
  selector:
    matchLabels: {app: ranker}
    matchExpressions: [{key: track, operator: In, values: [stable, lts]}]
  template:
    metadata:
      labels: {app: ranker, track: stable, team: search}
    spec:
      containers:
        - name: server
          image: example.com/ranker:1
          ports: [{containerPort: 8080}]
          resources: {requests: {cpu: 500m}, limits: {nvidia.com/gpu: 1}}
