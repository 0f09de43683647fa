# Compatible with OLM's CRD of the same name. Leave it out where OLM is installed.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: operatorconditions.operators.coreos.com
spec:
  group: operators.coreos.com
  scope: Namespaced
  names:
    kind: OperatorCondition
    listKind: OperatorConditionList
    plural: operatorconditions
    singular: operatorcondition
    shortNames: [condition]
  versions:
    - name: v1
      served: true
      storage: false
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: What an installed version of an operator says about its own state.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                deployments:
                  description: The operator's Deployments.
                  type: array
                  items: {type: string}
                serviceAccounts:
                  description: The accounts that may write this object.
                  type: array
                  items: {type: string}
                overrides:
                  description: An admin's conditions, which win over the operator's.
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message]
                    properties: &condition
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, minLength: 1, maxLength: 1024}
                      message: {type: string, maxLength: 32768}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
            status:
              type: object
              properties:
                conditions:
                  description: The operator's conditions, as v1 clients write them.
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties: *condition
    - name: v2
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: What an installed version of an operator says about its own state.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                deployments:
                  description: The operator's Deployments.
                  type: array
                  items: {type: string}
                serviceAccounts:
                  description: The accounts that may write this object.
                  type: array
                  items: {type: string}
                overrides:
                  description: An admin's conditions, which win over the operator's.
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message]
                    properties: *condition
                conditions:
                  description: The operator's conditions. Upgradeable=False holds an upgrade.
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties: *condition
            status:
              type: object
              properties:
                conditions:
                  description: The operator's conditions, as v1 clients write them.
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties: *condition
