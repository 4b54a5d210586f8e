{{/* What the pool's container needs to make sandboxes. Each of these takes pool.sandboxes. */}}

{{/*
Linux lets a sandbox mount its own /proc only where a whole one is mounted already, and a runtime masks parts of a
container's unless the pod has a user namespace. So root mounts a second one, in a folder that only it can enter.
*/}}
{{- define "deckhand.sandboxCommand" -}}
- sh
- -ec
- |
  mkdir -m 700 /dev/.unmasked /dev/.unmasked/proc
  mount -n -t proc -o nosuid,nodev,noexec proc /dev/.unmasked/proc
  {{- if has "private" .networks }}
  mkdir -p /dev/net
  test -e /dev/net/tun || mknod -m 666 /dev/net/tun c 10 200
  {{- end }}
  exec setpriv --reuid 10001 --regid 10001 --keep-groups --inh-caps -all --bounding-set -all deckhand-executor "$@"
- sh
{{- end }}

{{- define "deckhand.sandboxSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
seccompProfile: {{ toJson .seccompProfile }}
appArmorProfile: {{ toJson .appArmorProfile }}
{{- if .hostUsers }}
# For the command alone, which gives them all up.
runAsNonRoot: false
runAsUser: 0
capabilities:
  drop: [ALL]
  add: [SYS_ADMIN, SETUID, SETGID, SETPCAP{{ if has "private" .networks }}, MKNOD{{ end }}]
{{- else }}
procMount: Unmasked
capabilities: {drop: [ALL]}
{{- end }}
{{- end }}

{{- define "deckhand.sandboxFlags" -}}
- --sandbox-dir=/var/lib/deckhand/sandboxes
{{- if .required }}
- --require-sandbox
{{- end }}
{{- range $kind, $allowed := pick . "workdirs" "mounts" "images" "networks" }}
{{- with $allowed }}
- {{ join "," . | printf "--allow-%s=%s" $kind | quote }}
{{- end }}
{{- end }}
# The whole folder, since the kubelet writes a renewed key to a new path in it.
- {{ prepend (.hide | default list) "/etc/deckhand" | join "," | printf "--hide=%s" | quote }}
{{- end }}
