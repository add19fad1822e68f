apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: fraud-12
  labels: {release: "12"}
spec:
  predictor:
    model:
      modelFormat: {name: sklearn}
      storageUri: s3://models/fraud/12
  transformer:
    containers:
      - name: kserve-container
        image: example.com/features:12
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: embedder
  annotations: {serving.kserve.io/deploymentMode: Standard}
spec:
  predictor:
    deploymentStrategy: {type: Recreate}
    containers:
      - name: kserve-container
        image: example.com/embedder:4
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: thresholds
data: {review: "0.80"}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: checkout-router
spec:
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - image: example.com/router:2
