apiVersion: apps/v1
kind: Deployment
metadata:
  name: kiosk
spec:
  selector:
    matchLabels: {app: kiosk}
  template:
    metadata:
      labels: {app: kiosk}
    spec:
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          envFrom:
            - configMapRef: {name: kiosk}
