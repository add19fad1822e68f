apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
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
              berth.berth.github.io/colocation: '{"v":1,"data":["6f8e6f066374","b3daced9d3bb","946d603f856f"]}'
          spec:
            affinity:
              podAffinity:
                preferredDuringSchedulingIgnoredDuringExecution:
                - podAffinityTerm:
                    labelSelector:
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
                  weight: 100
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
                  topologyKey: zone
              podAntiAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                - labelSelector:
                    matchExpressions:
                    - key: jobset.sigs.k8s.io/job-key
                      operator: Exists
                  mismatchLabelKeys:
                  - jobset.sigs.k8s.io/job-key
                  namespaceSelector: {}
                  topologyKey: rack
            containers:
            - image: example.com/trainer:5
              name: trainer
              resources:
                limits:
                  nvidia.com/gpu: 1
