{{/* The egress rules that every pod has. Behind the gateway's own guard, they are a second fence around the cluster. */}}
{{- define "postern.egress" -}}
{{- $ipv4 := list "10.0.0.0/8" "100.64.0.0/10" "169.254.0.0/16" "172.16.0.0/12" "192.168.0.0/16" -}}
{{- $ipv6 := list "fc00::/7" "fe80::/10" -}}
{{- range include "postern.clusterRanges" . | fromJsonArray -}}
  {{- if contains ":" . }}{{ $ipv6 = append $ipv6 . }}{{ else }}{{ $ipv4 = append $ipv4 . }}{{ end -}}
{{- end -}}
- to: {{ toJson .Values.networkPolicy.dns }}
  ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
- to:
    - ipBlock: {cidr: 0.0.0.0/0, except: {{ uniq $ipv4 | toJson }}}
    - ipBlock: {cidr: "::/0", except: {{ uniq $ipv6 | toJson }}}
{{- range .Values.networkPolicy.storeEgress }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "postern.networkPolicy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "postern.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "postern.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
{{- end -}}

{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{ include "postern.networkPolicy" (list $ "server") }}
  ingress:
    - ports: [{port: 3129}]
      from:
        - podSelector:
            matchLabels: {{- include "postern.selector" (list $ "router") | nindent 14 }}
        {{- range .scrapers }}
        - {{ toJson . }}
        {{- end }}
  egress:
    {{- include "postern.egress" $ | nindent 4 }}
    {{- range .serverEgress }}
    - {{ toJson . }}
    {{- end }}
---
{{ include "postern.networkPolicy" (list $ "router") }}
  {{- /* A rule with no peers would admit everyone. */}}
  {{- with concat .callers .scrapers }}
  ingress:
    - ports: [{port: 3129}]
      from: {{ toJson . }}
  {{- end }}
  egress:
    {{- include "postern.egress" $ | nindent 4 }}
    - ports: [{port: 3129}]
      to:
        - podSelector:
            matchLabels: {{- include "postern.selector" (list $ "server") | nindent 14 }}
{{- if $.Values.watch.enabled }}
---
{{ include "postern.networkPolicy" (list $ "watch") }}
  {{- with .scrapers }}
  ingress:
    - ports: [{port: 9090}]
      from: {{ toJson . }}
  {{- end }}
  egress:
    {{- include "postern.egress" $ | nindent 4 }}
    {{- range .watchEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
