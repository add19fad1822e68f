apiVersion: networking.istio.io/v1beta1
kind: VirtualService
metadata: {name: fraud, namespace: ml}
spec:
  hosts: [fraud.example.com]
  gateways: [knative-serving/knative-ingress-gateway]
  http:
    - match: [{headers: {x-version: {exact: "1"}}}]
      rewrite: {uri: "/v1/models/fraud-1:predict", authority: fraud-1.ml.example.com}
      route: [{destination: {host: gateway.istio-system.svc.cluster.local}}]
    - match: [{headers: {x-version: {exact: "2"}}}]
      rewrite: {uri: "/v1/models/fraud-2:predict", authority: fraud-2.ml.example.com}
      route: [{destination: {host: gateway.istio-system.svc.cluster.local}}]
    - route:
        - {weight: 100, destination: {host: gateway.istio-system.svc.cluster.local}, headers: {request: {set: {x-version: "1"}}}}
        - {weight: 0, destination: {host: gateway.istio-system.svc.cluster.local}, headers: {request: {set: {x-version: "2"}}}}
