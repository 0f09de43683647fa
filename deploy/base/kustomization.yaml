apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../crds
  - namespace.yaml
  - rbac.yaml
  - controller.yaml
labels:
  - pairs:
      app.kubernetes.io/name: davit
patches:
  # The CRDs hold every BundleDeployment, and the namespace every stored revision, so no GitOps tool may prune them.
  - target:
      kind: CustomResourceDefinition|Namespace
    patch: |
      kind: Any
      metadata:
        name: any
        annotations:
          kustomize.toolkit.fluxcd.io/prune: disabled
          argocd.argoproj.io/sync-options: Prune=false,Delete=false
