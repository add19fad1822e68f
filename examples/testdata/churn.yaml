apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: churn, namespace: ml}
spec:
  template:
    metadata:
      annotations: {autoscaling.knative.dev/min-scale: "2"}
    spec:
      containers:
        - image: example.com/churn:2
          resources:
            limits: {nvidia.com/gpu: 1}
