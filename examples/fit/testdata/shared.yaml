apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  labels:
    berth.berth.github.io/gang: "true"
  name: finetune
spec:
  replicatedJobs:
  - name: workers
    replicas: 2
    template:
      spec:
        completions: 3
        parallelism: 3
        template:
          metadata:
            annotations:
              berth.berth.github.io/colocation: '{"v":1,"data":["c1c50839d020"]}'
              berth.berth.github.io/pin: '{"v":1,"data":{"nodeTerms":"abf01c982b6a","podTerms":["a2737ceefa26"]}}'
          spec:
            affinity:
              nodeAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  nodeSelectorTerms:
                  - matchExpressions:
                    - key: rack
                      operator: In
                      values:
                      - r2
                      - r3
              podAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                - labelSelector:
                    matchExpressions:
                    - key: jobset.sigs.k8s.io/replicatedjob-name
                      operator: In
                      values:
                      - workers
                    - key: jobset.sigs.k8s.io/jobset-name
                      operator: In
                      values:
                      - finetune
                  matchLabelKeys:
                  - jobset.sigs.k8s.io/job-key
                  topologyKey: rack
              podAntiAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                - labelSelector:
                    matchExpressions:
                    - key: jobset.sigs.k8s.io/replicatedjob-name
                      operator: In
                      values:
                      - workers
                    - key: jobset.sigs.k8s.io/jobset-name
                      operator: In
                      values:
                      - finetune
                  mismatchLabelKeys:
                  - jobset.sigs.k8s.io/job-key
                  topologyKey: rack
            containers:
            - image: example.com/trainer:5
              name: trainer
              resources:
                limits:
                  nvidia.com/gpu: 1
