apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # OLM owns this CRD.
  - patch: |
      $patch: delete
      apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata:
        name: operatorconditions.operators.coreos.com
