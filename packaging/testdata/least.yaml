# Only what the chart requires. The cluster's addresses are public ones, which no gateway knows as internal by itself.
image: {repository: registry.example/postern}
store: s3://postern
secrets: {fleet: fleet, store: store, variables: [api]}
cluster:
  podRanges: [12.1.0.0/16, "2600:1::/64"]
  serviceRanges: [12.2.0.0/20]
  apiServer: [12.3.0.1]
server: {kvmResource: devices.example/kvm}
