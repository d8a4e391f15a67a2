# docs/kubernetes.md explains these. What is marked as required has no default.

image:
  # Required. Where you have pushed the image that `make image-oci` builds, without its tag.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required. The fleet's store: s3://BUCKET[/PREFIX][?endpoint=URL&region=REGION].
store: ""

# Sandboxes' ports are PORT-ID.DOMAIN, and the API is api.DOMAIN. The default is localhost.
domain: ""

# Names of Secrets in the release's namespace. The chart makes none, so that no secret is in its values.
secrets:
  # Required. It has POSTERN_FLEET_KEY.
  fleet: ""
  # It has AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. It is required unless serviceAccount.hasRole is set.
  store: ""
  # The same for the routers and `audit watch`, which only read and list. The default is `store`.
  storeReader: ""
  # Required. Each key of each becomes a variable of the servers: POSTERN_API_KEY, and whatever `config` reads with env:NAME.
  variables: []
  # Each appears to the servers as the folder /etc/postern/secrets/NAME, for what `config` reads with file:PATH.
  files: []

# No guest reaches these addresses, whatever its policy allows and whether or not they are private ones.
cluster:
  # Required. Ranges such as 10.244.0.0/16.
  podRanges: []
  # Required. Ranges such as 10.96.0.0/12.
  serviceRanges: []
  # Required. The addresses or ranges of Kubernetes' API: `kubectl get endpointslice kubernetes --namespace default` shows them.
  apiServer: []
  # Needed if the nodes have public addresses.
  nodeRanges: []
  domain: cluster.local

# The servers' config file, with the keys of docs/configuration.md.
config: {}

# The policy of the profile `base`. A change reaches running sandboxes, with no restart.
policy:
  # A ConfigMap of Rego files and their data.
  configMap: ""
  bundle:
    # A signed OPA bundle to poll.
    url: ""
    # A Secret whose key.pem is the public key that must have signed it.
    keySecret: ""

serviceAccount:
  # Says that the cloud gives this account a role for the store, often because of an annotation.
  hasRole: false
  annotations: {}

server:
  replicas: 3
  # kvm, or tcg to emulate the processor, which is slow.
  accel: kvm
  # Names of a device plugin's resources. KVM needs the first, or else `privileged`. Without the second, the node's /dev/net/tun is mounted.
  kvmResource: ""
  tunResource: ""
  privileged: false
  # The default is RuntimeDefault with tcg, and Unconfined with kvm.
  seccompProfile: {}
  maxSandboxes: 16
  # A stopping server waits drainSeconds for sandboxes to end, and then has storeSeconds to move the rest to the store.
  drainSeconds: 5
  storeSeconds: 600
  # A Secret of type kubernetes.io/tls, for direct calls such as Prometheus's. Routers use mutual TLS with or without it.
  tlsSecret: ""
  storage:
    size: 200Gi
    # The default is the cluster's.
    className: ""
  # Guests count as the pod's memory: 16 of 1 GiB, their VMMs, and a quarter of the limit for the gateways.
  resources:
    requests: {cpu: 4, memory: 28Gi}
    limits: {memory: 28Gi}
  maxUnavailable: 1
  autoscaling:
    # It needs a metrics adapter that serves postern_sandboxes_used_ratio.
    enabled: false
    minReplicas: 3
    maxReplicas: 20
    # The share of places that are in use, on average.
    targetPercent: 70
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

router:
  replicas: 2
  drainSeconds: 30
  # How long a call waits for a sandbox that moves. The SDKs give up after a minute.
  waitSeconds: 50
  # A Secret of type kubernetes.io/tls, for callers. With `domain`, its certificate is for *.DOMAIN.
  tlsSecret: ""
  # Ranges of proxies, such as an Ingress, whose X-Forwarded-For is believed.
  trustedProxies: []
  service:
    type: ClusterIP
    port: 3129
    annotations: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

# `postern audit watch`.
watch:
  enabled: true
  # What `postern audit key --fleet` prints. With it, the monitor does not get the fleet's key.
  publicKey: ""
  # Alerts are posted here, besides being printed.
  webhook: ""
  # A Secret whose `key` signs those posts. A webhook needs it.
  webhookKeySecret: ""
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

# Each pod may reach the cluster's DNS and public addresses. These add to that, in the terms of a NetworkPolicy.
networkPolicy:
  enabled: true
  # Peers that may call the routers. The default is every pod of the release's namespace. An Ingress or a load balancer needs an entry.
  callers: [{podSelector: {}}]
  # Peers that may call every pod, such as Prometheus.
  scrapers: []
  # Peers that answer DNS.
  dns:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
  # Egress rules for all pods, if the store or the source of its credentials has an internal address.
  storeEgress: []
  # Egress rules for the servers, such as for a `service` of the config, and for `audit watch`, such as for its webhook.
  serverEgress: []
  watchEgress: []
