{{- include "postern.check" . -}}
# It has no rights in Kubernetes. A cloud may give it a role for the store.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
