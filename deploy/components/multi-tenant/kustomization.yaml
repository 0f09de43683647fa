apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
patches:
  - target:
      kind: Deployment
      name: davit
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --require-service-account
