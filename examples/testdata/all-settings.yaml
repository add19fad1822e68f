selectBy: stable                  # or app; by default Berth chooses
topologySpreadConstraints:        # as in a pod spec, but without the selector
  - maxSkew: 1
    topologyKey: topology.kubernetes.io/zone
    whenUnsatisfiable: DoNotSchedule
budget:
  maxUnavailable: 20%             # or minAvailable; a percent or a count
sidecar:
  guaranteed: true                # each request is also the limit
  istio:
    resources: {requests: {cpu: 500m, memory: 256Mi}}
    concurrency: followLimit      # or a number of workers
  queue:
    resources: {requests: {cpu: 250m, memory: 128Mi}}
  activator: onlyAtZero           # or always, or a burst capacity in requests
  autoscaling: {target: 20, minScale: 2, maxScale: 6}
rollout:
  maxStep: 50                     # percent of the traffic
  minReady: 1                     # the fewest ready pods during a rollout
gateway:
  resources: {requests: {cpu: 1}}
  minReplicas: 2
  maxReplicas: 4
  onePodPerNode: prefer           # or require, with the number of nodes
authCache:
  lifetime: 5m
cluster:
  kubernetes: "1.30"
  defaultMode: Serverless         # KServe's
  knative:
    version: "1.21"
    features: {kubernetes.podspec-topologyspreadconstraints: enabled}
