{{/* The helpers that are about one part (server, router or watch) take the list of the root and that part. */}}

{{- define "postern.selector" -}}
app.kubernetes.io/name: postern
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "postern.metadata" -}}
{{- $root := first . -}}
name: {{ $root.Release.Name }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "postern.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end -}}

{{- define "postern.pod" -}}
{{- $root := first . -}}
{{- $own := get $root.Values (last .) -}}
serviceAccountName: {{ $root.Release.Name | quote }}
# No part of Postern calls Kubernetes.
automountServiceAccountToken: false
enableServiceLinks: false
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
nodeSelector: {{ merge (dict "kubernetes.io/arch" "amd64" "kubernetes.io/os" "linux") $own.nodeSelector | toJson }}
tolerations: {{ toJson $own.tolerations }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "postern.selector" . | nindent 8 }}
{{- end -}}

{{- define "postern.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* Single keys, so that a Secret which has the servers' credentials too gives no other pod those. */}}
{{- define "postern.fleetKey" -}}
- name: POSTERN_FLEET_KEY
  valueFrom: {secretKeyRef: {name: {{ quote .Values.secrets.fleet }}, key: POSTERN_FLEET_KEY}}
{{- end -}}

{{/* It takes the name of a Secret, which is empty for pods that have a role. */}}
{{- define "postern.storeLogin" -}}
{{- with $secret := . -}}
{{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
- name: {{ . }}
  valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}}}
{{- end }}
{{- end }}
{{- end -}}

{{- define "postern.unprivileged" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{/* It takes the name of the TLS Secret, which may be empty. */}}
{{- define "postern.probes" -}}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .) -}}
startupProbe:
  httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 600
readinessProbe:
  httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
  periodSeconds: 2
  timeoutSeconds: 5
# A restart ends what the process holds, so one that is only busy gets two minutes.
livenessProbe:
  httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 12
{{- end -}}

{{/* The cluster's own addresses, as a JSON list of ranges. */}}
{{- define "postern.clusterRanges" -}}
{{- $ranges := list -}}
{{- with .Values.cluster -}}
{{- range concat .podRanges .serviceRanges .apiServer .nodeRanges -}}
  {{- $ranges = append $ranges (include "postern.range" .) -}}
{{- end -}}
{{- end -}}
{{- uniq $ranges | toJson -}}
{{- end -}}

{{- define "postern.range" -}}
{{ . }}{{ if not (contains "/" .) }}/{{ ternary 128 32 (contains ":" .) }}{{ end }}
{{- end -}}

{{/* The servers' config file. Each profile inherits `internal`. */}}
{{- define "postern.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $given := $config.internal | default list -}}
{{- if not (kindIs "slice" $given) }}{{ $given = list $given }}{{ end -}}
{{- $names := list (printf "*.%s" .Values.cluster.domain) "*.svc" -}}
{{- set $config "internal" (concat $given $names (include "postern.clusterRanges" . | fromJsonArray)) | toYaml -}}
{{- end -}}
