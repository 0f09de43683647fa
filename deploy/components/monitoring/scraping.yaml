apiVersion: v1
kind: Service
metadata:
  name: davit-metrics
  namespace: davit-system
  labels:
    app.kubernetes.io/name: davit
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: davit
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: davit
  namespace: davit-system
  labels:
    app.kubernetes.io/name: davit
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: davit
  endpoints:
    - port: metrics
      interval: 30s
