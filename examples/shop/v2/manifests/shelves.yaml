apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shelves.shop.example
spec:
  group: shop.example
  scope: Namespaced
  names: {kind: Shelf, plural: shelves}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                capacity: {type: integer}
---
apiVersion: shop.example/v1
kind: Shelf
metadata:
  name: front
spec:
  capacity: 20
