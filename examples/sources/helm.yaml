apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: shop-helm
spec:
  installNamespace: shop
  createNamespace: true
  source:
    helm:
      repository: https://charts.example
      chart: shop
      version: ^1.2
