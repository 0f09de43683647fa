# kubectl -n davit-system create secret generic shop-git --from-literal=username=me --from-literal=password=TOKEN
apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: shop-git
spec:
  installNamespace: shop
  createNamespace: true
  source:
    git:
      repository: https://git.example/team/shop.git
      ref: {branch: main}
      directory: deploy
      auth:
        secret: {name: shop-git}
  pollInterval: 1m
