{{- if and .Values.runPods.images .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "deckhand.name" . }}-run
  namespace: {{ include "deckhand.runNamespace" . | quote }}
  labels: {{- include "deckhand.labels" (list . "run") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "deckhand.runLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7071}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "deckhand.selector" (list . "agent") | nindent 14 }}
  egress: {{- include "deckhand.shellEgress" . | nindent 4 }}
{{- end }}
