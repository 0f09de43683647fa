# kubectl -n davit-system create configmap shop --from-file=examples/shop/v1/manifests
apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: shop-configmaps
spec:
  installNamespace: shop
  createNamespace: true
  source:
    configMaps:
      - configMap: {name: shop}
        path: manifests
