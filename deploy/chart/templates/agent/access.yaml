{{- with (.Values.access).file }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "deckhand.accessConfigMap" $ }}
  labels: {{- include "deckhand.labels" (list $ "agent") | nindent 4 }}
data:
  access.toml: {{ toJson . }}
{{- end }}
