# The namespace and the rights of the controller in a lab.
apiVersion: v1
kind: Namespace
metadata: {name: davit-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lab-controller}
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: ["*"]}
  - {nonResourceURLs: ["*"], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lab-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lab-controller}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: controller}]
