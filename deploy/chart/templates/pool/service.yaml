{{- if .Values.pool.enabled }}
# Headless, so that the agents see every executor. A session is bound to its connection, so a mesh must pass
# the port as plain TCP and not as gRPC, whose calls it would spread over connections of its own.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "deckhand.name" . }}-pool
  labels: {{- include "deckhand.labels" (list . "pool") | nindent 4 }}
  annotations:
    config.linkerd.io/opaque-ports: "7071"
spec:
  clusterIP: None
  selector: {{- include "deckhand.selector" (list . "pool") | nindent 4 }}
  ports:
    - {name: tcp-executor, port: 7071, appProtocol: tcp}
{{- end }}
