{{- if .Values.pool.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "deckhand.name" . }}-pool
  labels: {{- include "deckhand.labels" (list . "pool") | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.pool.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "deckhand.selector" (list . "pool") | nindent 6 }}
{{- end }}
