apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scraping.yaml
  - alerts.yaml
configMapGenerator:
  - name: davit-dashboard
    namespace: davit-system
    files:
      - davit.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        app.kubernetes.io/name: davit
        # What Grafana's dashboard sidecar looks for.
        grafana_dashboard: "1"
