# Every option that adds to what the chart renders.
image: {repository: registry.example/postern, tag: "1", pullSecrets: [registry]}
store: s3://postern/prod?endpoint=https://store.example&region=eu
domain: boxes.example
secrets: {fleet: fleet, store: store, storeReader: reader, variables: [api, tokens], files: [github]}
cluster:
  podRanges: [12.1.0.0/16, "2600:1::/64"]
  serviceRanges: [12.2.0.0/20]
  apiServer: [12.3.0.1, "2600:3::1"]
  nodeRanges: [12.4.0.0/24]
config:
  internal: 12.5.0.0/24
  limits: {connections: 2000000}
  profiles:
    research: {allow: [docs.example]}
policy:
  configMap: policy
  bundle: {url: "https://policy.example/bundle.tar.gz", keySecret: bundle}
serviceAccount: {annotations: {cloud.example/role: postern}}
server:
  kvmResource: devices.example/kvm
  tunResource: devices.example/tun
  seccompProfile: {type: Localhost, localhostProfile: postern.json}
  tlsSecret: server-tls
  storage: {className: fast}
  autoscaling: {enabled: true}
  extraVolumes: [{name: guardrails, configMap: {name: guardrails}}]
  extraVolumeMounts: [{name: guardrails, mountPath: /etc/postern/guardrails}]
  podAnnotations: {team: evals}
  nodeSelector: {pool: metal}
  tolerations: [{key: metal, operator: Exists}]
router:
  tlsSecret: router-tls
  trustedProxies: [10.0.0.0/8, 10.1.1.1]
  service: {type: LoadBalancer, port: 443, annotations: {team: evals}}
watch:
  publicKey: |
    -----BEGIN PUBLIC KEY-----
    -----END PUBLIC KEY-----
  webhook: https://alerts.example/postern
  webhookKeySecret: webhook
networkPolicy:
  callers: [{ipBlock: {cidr: 10.8.0.0/16}}]
  scrapers: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  storeEgress: [{to: [{ipBlock: {cidr: 10.9.0.1/32}}], ports: [{port: 443}]}]
  serverEgress: [{to: [{ipBlock: {cidr: 10.9.0.2/32}}]}]
  watchEgress: [{to: [{ipBlock: {cidr: 10.9.0.3/32}}]}]
