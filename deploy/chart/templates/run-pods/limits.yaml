{{- with and .Values.runPods.images .Values.runPods.maxResources }}
apiVersion: v1
kind: LimitRange
metadata:
  name: {{ include "deckhand.name" $ }}-run
  namespace: {{ include "deckhand.runNamespace" $ | quote }}
  labels: {{- include "deckhand.labels" (list $ "run") | nindent 4 }}
spec:
  limits:
    - {type: Container, max: {{ toJson . }}}
{{- end }}
{{- with and .Values.runPods.images .Values.runPods.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "deckhand.name" $ }}-run
  namespace: {{ include "deckhand.runNamespace" $ | quote }}
  labels: {{- include "deckhand.labels" (list $ "run") | nindent 4 }}
spec:
  hard: {{ toJson . }}
{{- end }}
