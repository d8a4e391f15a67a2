{{/* Names every value that is missing or at odds with another, so that one try finds them all. */}}
{{- define "postern.check" -}}
{{- $faults := list -}}
{{- $v := .Values -}}
{{- $fence := $v.networkPolicy -}}
{{- $admitsOutsiders := false -}}
{{- range $fence.callers }}{{ if .ipBlock }}{{ $admitsOutsiders = true }}{{ end }}{{ end -}}
{{- /* A private address, or a Service's name. */ -}}
{{- $inside := `(10|192\.168|172\.(1[6-9]|2[0-9]|3[01]))(\.[0-9]+)+|[a-z0-9-]+|[a-z0-9.-]+\.svc(\.%s)?\.?` -}}
{{- $storeIsInside := regexMatch (printf `[?&]endpoint=https?://(%s)([:/&]|$)` (printf $inside (regexQuoteMeta $v.cluster.domain))) $v.store -}}
{{- range list
  (list $v.image.repository "image.repository: build the image with `make image-oci`, push it, and say where")
  (list (not (regexMatch `[:@][^/]*$` $v.image.repository)) "image.repository: leave the tag out, and give it as image.tag")
  (list $v.store "store: give the fleet's bucket, as s3://BUCKET[/PREFIX]")
  (list $v.secrets.fleet "secrets.fleet: name a Secret that has POSTERN_FLEET_KEY, made with `openssl rand -hex 32`")
  (list (or $v.secrets.store $v.serviceAccount.hasRole) "secrets.store: name a Secret that has AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the pods a role and set serviceAccount.hasRole")
  (list (or $v.secrets.variables (and $v.secrets.files $v.config.keys)) "secrets.variables: list a Secret that has POSTERN_API_KEY")
  (list $v.cluster.podRanges "cluster.podRanges: list the ranges of the cluster's pods, which guests must not reach")
  (list $v.cluster.serviceRanges "cluster.serviceRanges: list the ranges of its Services, which `kubectl get servicecidr` shows")
  (list $v.cluster.apiServer "cluster.apiServer: list the addresses of its API, which `kubectl get endpointslice kubernetes --namespace default` shows")
  (list (or (eq $v.server.accel "tcg") $v.server.kvmResource $v.server.privileged) "server.kvmResource: name a device plugin's resource for /dev/kvm, or set server.privileged, or emulate with server.accel=tcg")
  (list (eq (empty $v.policy.bundle.url) (empty $v.policy.bundle.keySecret)) "policy.bundle: give both url and keySecret, since a bundle must be signed")
  (list (eq (empty $v.watch.webhook) (empty $v.watch.webhookKeySecret)) "watch.webhook: give both it and watch.webhookKeySecret, since each post is signed")
  (list (or (not $fence.enabled) $fence.storeEgress (not $storeIsInside)) "networkPolicy.storeEgress: add a rule for the store, since pods may otherwise call only public addresses")
  (list (or (not $fence.enabled) $admitsOutsiders (eq $v.router.service.type "ClusterIP")) "networkPolicy.callers: add an ipBlock for the callers outside the cluster that router.service.type is for")
  (list (le (int $v.server.autoscaling.minReplicas) (int $v.server.autoscaling.maxReplicas)) "server.autoscaling: maxReplicas is below minReplicas")
  (list (le (len .Release.Name) 28) "the release's name: use up to 28 characters, since each sandbox's id starts with it")
  (list (not (contains "." .Release.Name)) "the release's name: use no dot, since each sandbox's id starts with it")
-}}
  {{- if not (first .) }}{{ $faults = append $faults (last .) }}{{ end -}}
{{- end -}}
{{- $owned := dict "name" "the release's name" "listen" "router.service" "store" "store" "fleet-key" "secrets.fleet" "domain" "domain" "audit" "server.storage"
  "accel" "server.accel" "drain" "server.drainSeconds" "max-sandboxes" "server.maxSandboxes" "tls-cert" "server.tlsSecret" "tls-key" "server.tlsSecret" -}}
{{- range $key, $_ := $v.config -}}
  {{- with get $owned (replace "_" "-" $key) }}{{ $faults = append $faults (printf "config.%s: the chart sets this, from %s" $key .) }}{{ end -}}
{{- end -}}
{{- if $faults }}{{ fail (printf "these values need a change:\n  %s" (join "\n  " $faults)) }}{{ end -}}
{{- end -}}
