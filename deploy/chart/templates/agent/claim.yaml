{{- with .Values.journal }}
{{- if and (not .postgres.secretName) .sqlite.persistent (not .sqlite.claimName) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "deckhand.name" $ }}-journal
  labels: {{- include "deckhand.labels" (list $ "agent") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .sqlite.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .sqlite.size }}}
{{- end }}
{{- end }}
