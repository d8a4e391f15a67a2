{{- with .Values.server.autoscaling }}
{{- if .enabled -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "postern.metadata" (list $ "server") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ $.Release.Name }}-server}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: postern_sandboxes_used_ratio}
        target: {type: AverageValue, averageValue: {{ mul .targetPercent 10 }}m}
  behavior:
    # A server that stops moves its sandboxes, which ends their connections. So one stops at a time, and seldom.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - {type: Pods, value: 1, periodSeconds: 600}
{{- end }}
{{- end }}
