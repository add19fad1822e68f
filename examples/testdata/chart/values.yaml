enabled: true
version: 1
replicas: 1
verbose: true
