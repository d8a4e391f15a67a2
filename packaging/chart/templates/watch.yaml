{{- $part := list . "watch" -}}
{{- $watch := .Values.watch -}}
{{- if $watch.enabled -}}
{{- with $watch.publicKey -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "postern.metadata" $part | nindent 2 }}
data:
  fleet.pub: {{ quote . }}
---
{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "postern.metadata" $part | nindent 2 }}
spec:
  # Two would raise each alert twice. A new one starts with the last ten minutes, so it misses nothing.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "postern.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "postern.selector" $part | nindent 8 }}
      annotations: {{ merge (dict "checksum/key" (sha256sum $watch.publicKey)) $watch.podAnnotations | toJson }}
    spec:
      {{- include "postern.pod" $part | nindent 6 }}
      containers:
        - name: watch
          {{- include "postern.image" . | nindent 10 }}
          args:
            - audit
            - watch
            - {{ quote .Values.store }}
            - --listen=0.0.0.0:9090
            - --format=json
            {{- if $watch.publicKey }}
            - --key=/etc/postern/key/fleet.pub
            {{- end }}
            {{- with $watch.webhook }}
            - {{ printf "--webhook=%s" . | quote }}
            {{- end }}
            {{- if $watch.webhookKeySecret }}
            - --webhook-key=/etc/postern/webhook/key
            {{- end }}
          env:
            {{- if not $watch.publicKey }}
            {{- include "postern.fleetKey" . | nindent 12 }}
            {{- end }}
            {{- include "postern.storeLogin" (.Values.secrets.storeReader | default .Values.secrets.store) | nindent 12 }}
          ports:
            - {name: http, containerPort: 9090}
          {{- include "postern.probes" "" | nindent 10 }}
          resources: {{ toJson ($watch.resources | default dict) }}
          securityContext: {{- include "postern.unprivileged" . | nindent 12 }}
          volumeMounts:
            {{- if $watch.publicKey }}
            - {name: key, mountPath: /etc/postern/key}
            {{- end }}
            {{- if $watch.webhookKeySecret }}
            - {name: webhook, mountPath: /etc/postern/webhook}
            {{- end }}
      volumes:
        {{- if $watch.publicKey }}
        - {name: key, configMap: {name: {{ .Release.Name }}-watch}}
        {{- end }}
        {{- with $watch.webhookKeySecret }}
        - {name: webhook, secret: {secretName: {{ quote . }}}}
        {{- end }}
{{- end }}
