# kubectl -n davit-system create secret generic shop-ssh \
#   --from-file=ssh-privatekey=id_ed25519 --from-file=ssh-knownhosts=known_hosts
apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: shop-ssh
spec:
  installNamespace: shop
  createNamespace: true
  source:
    git:
      repository: git@git.example:team/shop.git
      ref: {tag: v1.0.0}
      auth:
        secret: {name: shop-ssh}
