apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: davit
  namespace: davit-system
  labels:
    app.kubernetes.io/name: davit
spec:
  groups:
    - name: davit
      rules:
        - alert: DavitHasNoLeader
          expr: absent(davit_leader == 1)
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No davit controller is leading.
            description: Nothing is installed, upgraded or repaired. See kubectl -n davit-system get pods,lease.
        - alert: DavitWatchesFail
          expr: sum by (pod) (increase(davit_watch_errors_total[5m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: The watches of {{ $labels.pod }} keep failing.
            description: Drift may go unseen. The pod's log names the kind and the cause.
        - alert: DavitQueueIsStuck
          expr: max(davit_queue_depth) > 0
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: Work has been queued in davit for 30 minutes.
            description: Look for a slow API server or registry on the dashboard.
        - alert: BundleDeploymentStalled
          expr: max by (name) (davit_bundledeployment_condition{type="Stalled"}) == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.name }} needs a person."
            description: kubectl describe bd {{ $labels.name }} gives the cause.
        - alert: BundleDeploymentNotReady
          expr: |
            max by (name) (davit_bundledeployment_condition{type="Ready"}) == 0
            unless max by (name) (davit_bundledeployment_condition{type="Stalled"}) == 1
            unless max by (name) (davit_bundledeployment_hold{reason="OutsideWindow"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.name }} has not been Ready for 15 minutes."
            description: kubectl describe bd {{ $labels.name }} gives the cause.
        - alert: BundleDeploymentCannotFetch
          expr: max by (name) (davit_bundledeployment_condition{type="Unpacked"}) == 0
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: The source of {{ $labels.name }} cannot be fetched.
            description: kubectl describe bd {{ $labels.name }} gives the cause.
        - alert: BundleDeploymentDrifted
          expr: max by (name) (davit_bundledeployment_condition{type="Drifted"}) == 1
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.name }} has drift that is not being repaired."
            description: kubectl describe bd {{ $labels.name }} gives the cause.
        - alert: BundleDeploymentHeld
          expr: max by (name, reason) (davit_bundledeployment_hold{reason!~"TooRecent|OutsideWindow"}) > 0
          for: 1h
          labels:
            severity: info
          annotations:
            summary: A change to {{ $labels.name }} is held for {{ $labels.reason }}.
            description: kubectl describe bd {{ $labels.name }} gives the cause.
