# Record the controller's requests, and nobody else's.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Metadata, users: [controller]}
  - {level: None}
