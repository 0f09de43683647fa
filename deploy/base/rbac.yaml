apiVersion: v1
kind: ServiceAccount
metadata:
  name: davit
  namespace: davit-system
---
# A bundle may hold any kind, RBAC included, so a shorter list would only hide that this is a cluster admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: davit-controller
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: ["*"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: davit-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: davit-controller
subjects:
  - kind: ServiceAccount
    name: davit
    namespace: davit-system
---
# Not aggregated to `admin` or `edit`: without the multi-tenant overlay, its holder has the controller's rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: davit-admin
rules:
  - apiGroups: [core.rukpak.io]
    resources: [bundledeployments]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: davit-view
rules:
  - apiGroups: [core.rukpak.io]
    resources: [bundledeployments]
    verbs: [get, list, watch]
