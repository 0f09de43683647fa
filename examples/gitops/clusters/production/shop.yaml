apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: shop
spec:
  installNamespace: shop
  createNamespace: true
  source:
    image:
      ref: registry.example/shop:1.0.0@sha256:8a87d4658ecf404ebf3d1d215a776a929bba85887c9fc5aec055eae3727ff2d6
  upgrade:
    approval: Manual
    # Add the id that `davit diff -f` prints, in the pull request that moves the pin.
    approvedRevisions: []
