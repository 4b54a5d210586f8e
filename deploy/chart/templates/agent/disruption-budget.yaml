{{- if gt (int .Values.agent.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "deckhand.name" . }}-agent
  labels: {{- include "deckhand.labels" (list . "agent") | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.agent.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "deckhand.selector" (list . "agent") | nindent 6 }}
{{- end }}
