apiVersion: serving.example.com/v1
kind: Model
metadata: {name: churn}
spec: {image: "example.com/churn:1", replicas: 1}
