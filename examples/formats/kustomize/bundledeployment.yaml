# davit push examples/formats/kustomize/source registry.example/kiosk:v1
apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: kiosk
spec:
  installNamespace: kiosk
  createNamespace: true
  source:
    image:
      ref: registry.example/kiosk:v1
      directory: overlays/prod
