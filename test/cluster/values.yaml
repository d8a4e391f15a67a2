# The fleet that check.py installs. The node is 10.244.0.1, and has the store and the one allowed host.
image: {repository: postern.invalid/postern, tag: first, pullPolicy: Never}
store: s3://postern/test?endpoint=http://10.244.0.1:9000
secrets: {fleet: fleet, store: store, variables: [api], files: [board]}
cluster:
  podRanges: [10.244.0.0/24]
  serviceRanges: [10.96.0.0/16]
  apiServer: [10.244.0.1]
policy: {configMap: policy}
config:
  memory: 256M
  timeout: 1h
  service: ["board.example:80=10.244.0.1:8080"]
  credentials:
    board:
      hosts: ["board.example:80"]
      from: file:/etc/postern/secrets/board/token
      header: X-Token
      allow_http: true
server:
  accel: tcg
  maxSandboxes: 2
  drainSeconds: 1
  storage: {size: 10Gi}
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 4Gi}
router:
  drainSeconds: 4
  tlsSecret: tls
  service: {type: NodePort}
networkPolicy:
  dns: [{ipBlock: {cidr: 10.244.0.1/32}}]
  callers: [{ipBlock: {cidr: 10.244.0.1/32}}]
  storeEgress: [{to: [{ipBlock: {cidr: 10.244.0.1/32}}], ports: [{port: 9000}]}]
  serverEgress: [{to: [{ipBlock: {cidr: 10.244.0.1/32}}], ports: [{port: 8080}]}]
