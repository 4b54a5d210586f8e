{{- if and .Values.pool.enabled .Values.pool.autoscaling.enabled }}
{{- $scaling := .Values.pool.autoscaling }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "deckhand.name" . }}-pool
  labels: {{- include "deckhand.labels" (list . "pool") | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "deckhand.name" . }}-pool}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $scaling.targetCpuPercent }}}
    {{- with $scaling.extraMetrics }}{{ toYaml . | nindent 4 }}{{ end }}
  behavior:
    # A terminal is idle while its model thinks, so a short lull says little.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 60}]
{{- end }}
