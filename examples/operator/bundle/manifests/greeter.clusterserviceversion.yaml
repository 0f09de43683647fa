apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: greeter.v1.0.0
spec:
  displayName: Greeter
  version: 1.0.0
  minKubeVersion: 1.30.0
  installModes:
    - {type: AllNamespaces, supported: true}
    - {type: OwnNamespace, supported: true}
    - {type: SingleNamespace, supported: true}
    - {type: MultiNamespace, supported: false}
  customresourcedefinitions:
    owned:
      - {name: greetings.greeter.example, version: v1, kind: Greeting}
  install:
    strategy: deployment
    spec:
      permissions:
        - serviceAccountName: greeter
          rules:
            - apiGroups: [greeter.example]
              resources: [greetings]
              verbs: [get, list, watch]
      deployments:
        - name: greeter
          spec:
            replicas: 1
            selector:
              matchLabels: {app: greeter}
            template:
              metadata:
                labels: {app: greeter}
              spec:
                serviceAccountName: greeter
                containers:
                  - name: manager
                    # A stand-in: it reconciles nothing.
                    image: registry.k8s.io/pause:3.9
                    env:
                      - name: WATCH_NAMESPACE
                        valueFrom:
                          fieldRef:
                            fieldPath: metadata.annotations['olm.targetNamespaces']
