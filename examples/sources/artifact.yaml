# flux push artifact oci://registry.example/shop:1.2.0 --path examples/shop --source local --revision 1.2.0
apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: shop-artifact
spec:
  installNamespace: shop
  createNamespace: true
  source:
    image:
      ref: registry.example/shop
      version: ">=1.2 <2"
      directory: v1
