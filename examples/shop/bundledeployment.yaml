apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: shop
spec:
  installNamespace: shop
  createNamespace: true
  source:
    image:
      # Replace this with what `davit push examples/shop/v1 REGISTRY/shop:v1` prints.
      ref: registry.example/shop:v1
