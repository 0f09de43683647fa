# tar -C examples/shop/v1 -czf shop.tar.gz manifests
apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: shop-http
spec:
  installNamespace: shop
  createNamespace: true
  source:
    http:
      url: https://files.example/shop.tar.gz
