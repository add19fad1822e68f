# An operator's settings. Every key is optional.
selectBy: app
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: topology.kubernetes.io/zone
    whenUnsatisfiable: DoNotSchedule
  - maxSkew: 2
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
sidecar:
  istio:
    resources:
      requests: {cpu: 500m}
    concurrency: followLimit
  queue:
    resources:
      requests: {cpu: 250m, memory: 128Mi}
  activator: onlyAtZero
  autoscaling:
    target: 20
    minScale: 2
    maxScale: 6
