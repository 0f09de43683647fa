apiVersion: v1
kind: ConfigMap
metadata:
  name: opening-sale
data:
  discount: 20%
