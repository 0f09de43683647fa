apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - bundledeployments.yaml
  # Where OLM is installed, it serves this kind: apply bundledeployments.yaml alone.
  - operatorconditions.yaml
