{{- if not .Values.agent.tokensSecretName }}
{{ include "deckhand.generatedToken" (list . "agent" "tokens" "admin:") }}
{{- end }}
{{- if and .Values.pool.enabled (not .Values.pool.tokenSecretName) }}
---
{{ include "deckhand.generatedToken" (list . "pool" "token" "") }}
{{- end }}
