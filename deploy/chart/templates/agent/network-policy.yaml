{{- if .Values.networkPolicy.enabled }}
# Egress is open: the addresses of the model, PostgreSQL, S3 and the API server are not the chart's to know.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "deckhand.name" . }}-agent
  labels: {{- include "deckhand.labels" (list . "agent") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "deckhand.selector" (list . "agent") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7070}]
      from:
        {{- with .Values.networkPolicy.clients }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: NotIn, values: [pool]}
        {{- end }}
{{- end }}
