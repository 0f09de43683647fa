resources: [deployment.yaml]
configMapGenerator:
  - name: kiosk
    literals: [STAGE=test]
