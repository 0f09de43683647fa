image: registry.k8s.io/pause:3.10
replicas: 1
greeting: Hello
