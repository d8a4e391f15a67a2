apiVersion: v1
kind: ConfigMap
metadata: {{- include "postern.metadata" (list . "server") | nindent 2 }}
data:
  serve.yaml: | {{- include "postern.config" . | nindent 4 }}
