apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: "{{ .Release.Name }}"}
  template:
    metadata:
      labels: {app: "{{ .Release.Name }}"}
    spec:
      containers:
        - name: main
          image: {{ .Values.image }}
          env:
            - {name: GREETING, value: {{ quote .Values.greeting }} }
          envFrom:
            - secretRef: {name: "{{ .Release.Name }}"}
