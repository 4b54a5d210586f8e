{{- if and .Values.runPods.images .Values.runPods.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "deckhand.runNamespace" . | quote }}
  labels:
    {{- include "deckhand.labels" (list . "run") | nindent 4 }}
    # Whatever the agent asks for here, it gets no privileged pod and nothing of the node.
    pod-security.kubernetes.io/enforce: {{ eq (int .Values.runPods.user) 0 | ternary "baseline" "restricted" }}
{{- end }}
