{{/* What the release's objects are named after; short enough for the longest suffix. */}}
{{- define "deckhand.name" -}}
{{- contains "deckhand" .Release.Name | ternary .Release.Name (printf "%s-deckhand" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "deckhand.runNamespace" -}}
{{- .Values.runPods.namespace | default (printf "%s-runs" (trunc 58 .Release.Namespace)) -}}
{{- end }}

{{- define "deckhand.poolHost" -}}
{{- include "deckhand.name" . }}-pool.{{ .Release.Namespace }}.svc
{{- end }}

{{/* This and the next two take (list $ COMPONENT). */}}
{{- define "deckhand.image" -}}
{{- $ := first . -}}
{{- $.Values.image.registry }}/deckhand-{{ last . }}:{{ $.Values.image.tag | default $.Chart.AppVersion -}}
{{- end }}

{{- define "deckhand.selector" -}}
app.kubernetes.io/name: deckhand
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "deckhand.labels" -}}
{{ include "deckhand.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* The agents sweep the pods with these labels, so no upgrade may change them and no other release share them. */}}
{{- define "deckhand.runLabels" -}}
{{ include "deckhand.selector" (list . "run") }}
deckhand/release-namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* Takes one of agent, pool and runPods. */}}
{{- define "deckhand.placement" -}}
{{- range $key, $value := pick . "nodeSelector" "tolerations" "affinity" "runtimeClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "deckhand.pullSecrets" -}}
{{- with . }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The part of a pod's spec that the agent and the pool share. Takes (list $ COMPONENT). */}}
{{- define "deckhand.servicePod" -}}
# The variables of a Service named deckhand-* would be taken for flags.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "deckhand.selector" . | nindent 8 }}
{{- include "deckhand.pullSecrets" (first .).Values.image.pullSecrets }}
{{- include "deckhand.placement" (get (first .).Values (last .)) }}
{{- end }}

{{- define "deckhand.hardened" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the gRPC service's name. Health has a port of its own, because a probe cannot speak TLS. */}}
{{- define "deckhand.probes" -}}
startupProbe:
  grpc: {port: 7072}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 120
readinessProbe:
  grpc: {port: 7072, service: {{ . }}}
  periodSeconds: 2
  timeoutSeconds: 5
# Patient, since a restart costs an executor its terminals.
livenessProbe:
  grpc: {port: 7072}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}

{{/* The egress rules of a pod with shells in it. */}}
{{- define "deckhand.shellEgress" -}}
{{- $rules := list -}}
{{- with .Values.networkPolicy.shells -}}
{{- if .dns -}}
{{- $ports := list (dict "port" 53 "protocol" "UDP") (dict "port" 53 "protocol" "TCP") -}}
{{- $rules = append $rules (dict "to" .dns "ports" $ports) -}}
{{- end -}}
{{- if .internet -}}
{{- $rules = append $rules (dict "to" (list (dict "ipBlock" (dict "cidr" "0.0.0.0/0" "except" .blockedCidrs)))) -}}
{{- end -}}
{{- concat $rules .extraEgress | default list | toYaml -}}
{{- end -}}
{{- end }}

{{/* A Secret with one random token, which upgrades keep. Takes (list $ COMPONENT KEY PREFIX). */}}
{{- define "deckhand.generatedToken" -}}
{{- $ := first . -}}
{{- $name := printf "%s-%s" (include "deckhand.name" $) (index . 1) -}}
{{- $fresh := print (index . 3) (randAlphaNum 48) | b64enc -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "deckhand.labels" (slice . 0 2) | nindent 4 }}
data:
  {{ index . 2 }}: {{ lookup "v1" "Secret" $.Release.Namespace $name | dig "data" (index . 2) $fresh | quote }}
{{- end }}

{{- define "deckhand.agentTokens" -}}
{{- .Values.agent.tokensSecretName | default (printf "%s-agent" (include "deckhand.name" .)) -}}
{{- end }}

{{- define "deckhand.poolToken" -}}
secretKeyRef:
  name: {{ .Values.pool.tokenSecretName | default (printf "%s-pool" (include "deckhand.name" .)) | quote }}
  key: token
{{- end }}

{{/* With a default, since `helm upgrade --reuse-values` gives an older release none of the chart's. */}}
{{- define "deckhand.consolePort" -}}
{{- (.Values.console).port | default 7080 -}}
{{- end }}

{{/* Empty if the console has no public name. */}}
{{- define "deckhand.consoleUrl" -}}
{{- with .Values.console -}}
{{- if .url -}}
{{- trimSuffix "/" .url -}}
{{- else if (.ingress).enabled -}}
{{- if .ingress.tlsSecretName }}https{{ else }}http{{ end }}://{{ .ingress.host -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* The ConfigMap with the access file. Empty if there is none. */}}
{{- define "deckhand.accessConfigMap" -}}
{{- if (.Values.access).file -}}
{{- include "deckhand.name" . }}-access
{{- else -}}
{{- (.Values.access).configMapName | default "" -}}
{{- end -}}
{{- end }}

{{/* The NetworkPolicy peers that may call the agent. */}}
{{- define "deckhand.clients" -}}
{{- with .Values.networkPolicy.clients -}}
{{- toYaml . -}}
{{- else -}}
- podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: NotIn, values: [pool]}
{{- end -}}
{{- end }}
