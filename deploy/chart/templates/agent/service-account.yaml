apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "deckhand.name" . }}-agent
  labels: {{- include "deckhand.labels" (list . "agent") | nindent 4 }}
  {{- with .Values.agent.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
