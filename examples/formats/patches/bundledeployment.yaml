# davit push examples/formats/helm/chart registry.example/guestbook:1.0.0
apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: patched
spec:
  installNamespace: patched
  createNamespace: true
  source:
    image:
      ref: registry.example/guestbook:1.0.0
  patches:
    - target: {kind: Deployment}
      patch: |
        spec:
          template:
            spec:
              containers:
                - name: main
                  resources:
                    limits: {memory: 64Mi}
    - target: {kind: Deployment}
      patch:
        - {op: replace, path: /spec/replicas, value: 2}
  images:
    - {name: registry.k8s.io/pause, newTag: "3.9"}
