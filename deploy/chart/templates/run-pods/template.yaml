{{- if .Values.runPods.images }}
{{- $pod := include "deckhand.runPod" . | fromYaml }}
{{- with $pod.Error }}{{ fail . }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "deckhand.name" . }}-run-pod
  labels: {{- include "deckhand.labels" (list . "agent") | nindent 4 }}
data:
  run-pod.json: | {{- toPrettyJson $pod | nindent 4 }}
{{- end }}
