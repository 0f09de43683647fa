resources: [../../base]
replicas:
  - {name: kiosk, count: 2}
configMapGenerator:
  - name: kiosk
    behavior: merge
    literals: [STAGE=production]
