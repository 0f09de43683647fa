# davit push examples/formats/helm/chart registry.example/guestbook:1.0.0
apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: guestbook
spec:
  installNamespace: guestbook
  createNamespace: true
  source:
    image:
      ref: registry.example/guestbook:1.0.0
  config:
    values:
      replicas: 2
