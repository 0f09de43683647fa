apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData:
  # Made up at the first install, and kept from then on.
  PASSWORD: {{ randAlphaNum 24 | quote }}
