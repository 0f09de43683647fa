apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: shop
spec:
  installNamespace: shop
  createNamespace: true
  source:
    image:
      ref: registry.example/shop:1.1.0@sha256:5042c702c7ce4dd9ae83f17652c6a56858b87a672cf7f93e363968f1b1065f04
  upgrade:
    onTimeout: Rollback
