{{- $part := list . "router" -}}
{{- $router := .Values.router -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "postern.metadata" $part | nindent 2 }}
  annotations: {{ toJson $router.service.annotations }}
spec:
  type: {{ $router.service.type }}
  selector: {{- include "postern.selector" $part | nindent 4 }}
  ports:
    - {name: http, port: {{ $router.service.port }}, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "postern.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "postern.selector" $part | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "postern.metadata" $part | nindent 2 }}
spec:
  replicas: {{ $router.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "postern.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "postern.selector" $part | nindent 8 }}
      annotations: {{ toJson $router.podAnnotations }}
    spec:
      {{- include "postern.pod" $part | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $router.drainSeconds 5 }}
      containers:
        - name: router
          {{- include "postern.image" . | nindent 10 }}
          args:
            - router
            - --listen=0.0.0.0:3129
            # The last dot spares each look-up the pod's search domains.
            - --server={{ .Release.Name }}-server.{{ .Release.Namespace }}.svc.{{ .Values.cluster.domain }}.:3129
            - {{ printf "--store=%s" .Values.store | quote }}
            - --wait={{ $router.waitSeconds }}s
            - --drain={{ $router.drainSeconds }}s
            {{- with .Values.domain }}
            - --domain={{ . }}
            {{- end }}
            {{- range $router.trustedProxies }}
            - --trust-proxy={{ include "postern.range" . }}
            {{- end }}
            {{- if $router.tlsSecret }}
            - --tls-cert=/etc/postern/tls/tls.crt
            - --tls-key=/etc/postern/tls/tls.key
            {{- end }}
          env:
            {{- include "postern.fleetKey" . | nindent 12 }}
            {{- include "postern.storeLogin" (.Values.secrets.storeReader | default .Values.secrets.store) | nindent 12 }}
          ports:
            - {name: http, containerPort: 3129}
          {{- include "postern.probes" $router.tlsSecret | nindent 10 }}
          resources: {{ toJson ($router.resources | default dict) }}
          securityContext: {{- include "postern.unprivileged" . | nindent 12 }}
      {{- with $router.tlsSecret }}
          volumeMounts:
            - {name: tls, mountPath: /etc/postern/tls}
      volumes:
        - {name: tls, secret: {secretName: {{ quote . }}}}
      {{- end }}
