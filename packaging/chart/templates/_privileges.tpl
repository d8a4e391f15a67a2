{{/* What a server may do. docs/kubernetes.md has the same list. */}}
{{- define "postern.serverPrivileges" -}}
{{- $kvm := eq .accel "kvm" -}}
runAsUser: 0
runAsGroup: 0
readOnlyRootFilesystem: true
{{- if .privileged }}
privileged: true
{{- else }}
capabilities:
  drop: [ALL]
  add:
    - SYS_ADMIN # Each sandbox has its own namespaces and mounts.
    - NET_ADMIN # Its network namespace gets a tap, routes and packet rules.
    - NET_BIND_SERVICE # Its resolver listens on port 53 there.
    - SETUID # Each VMM runs as a user of its own,
    - SETGID # and in a group of its own.
    - CHOWN # The VMM's folder and disk are given to that user.
    - DAC_OVERRIDE # The server opens the VMM's socket and disk all the same.
    - FOWNER # It sets that disk's mode at a resume, as Firecracker's jailer does for the folder.
    - MKNOD # The VMM gets its own nodes for /dev/net/tun and /dev/kvm.
# A runtime's default profile forbids all mounts.
appArmorProfile: {type: Unconfined}
# A runtime's default filter lacks pivot_root, which Firecracker's jailer calls. Each VMM has its own filter.
seccompProfile: {{ .seccompProfile | default (dict "type" (ternary "Unconfined" "RuntimeDefault" $kvm)) | toJson }}
{{- end }}
{{- end -}}
