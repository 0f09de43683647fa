# cosign sign --key cosign.key registry.example/shop@sha256:…
# kubectl -n davit-system create secret generic shop-keys --from-file=cosign.pub
apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: shop-signed
spec:
  installNamespace: shop
  createNamespace: true
  source:
    image:
      ref: registry.example/shop:v1
      verify: {publicKeySecret: shop-keys}
