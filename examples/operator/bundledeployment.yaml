apiVersion: core.rukpak.io/v1alpha2
kind: BundleDeployment
metadata:
  name: greeter
spec:
  installNamespace: greeter
  createNamespace: true
  source:
    image:
      # Replace this with what `davit push examples/operator/bundle REGISTRY/greeter:v1` prints.
      ref: registry.example/greeter:v1
  config:
    watchNamespaces: [greeter]
    deploymentConfig:
      env:
        - {name: LOG_LEVEL, value: debug}
