apiVersion: v1
kind: Service
metadata:
  name: {{ include "deckhand.name" . }}-agent
  labels: {{- include "deckhand.labels" (list . "agent") | nindent 4 }}
  annotations: {{- toYaml .Values.agent.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.agent.service.type }}
  selector: {{- include "deckhand.selector" (list . "agent") | nindent 4 }}
  ports:
    - name: api
      port: {{ .Values.agent.service.port }}
      targetPort: api
      appProtocol: {{ if .Values.agent.tls.secretName }}tls{{ else }}grpc{{ end }}
    {{- if (.Values.console).enabled }}
    - name: web
      port: {{ include "deckhand.consolePort" . }}
      targetPort: web
      appProtocol: {{ if .Values.agent.tls.secretName }}https{{ else }}http{{ end }}
    {{- end }}
