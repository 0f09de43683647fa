# cosign sign registry.example/shop@sha256:…, in the workflow that the subject names
apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: shop-keyless
spec:
  installNamespace: shop
  createNamespace: true
  source:
    image:
      ref: registry.example/shop:v1
      verify:
        keyless:
          identities:
            - issuer: https://token.actions.githubusercontent.com
              subject: https://github\.com/example/shop/\.github/workflows/release\.yaml@refs/tags/v.*
