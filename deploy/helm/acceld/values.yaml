image:
  # Required: where you pushed the image from deploy/container.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The certificate must name RELEASE.NAMESPACE.svc, and any other name that clients use.
tls:
  # A Secret with tls.crt, tls.key and ca.crt, such as cert-manager makes; or else these three in PEM.
  secretName: ""
  certificate: ""
  key: ""
  ca: ""
  # Whether certificates from the same authority identify clients.
  clientCertificates: false

# Required. As in the config file: {ci: {tokens: ["sha256:HEX"], budget: 16GiB}}.
tenants: {}
# Its other keys, such as {backends: [cuda]}. A change to these restarts the pods; one to the tenants
# or the certificate does not.
config:
  sandbox: strict

# How long sessions may go on once a pod is told to stop. The grace period is 15 s longer.
drainSeconds: 60
# Whether the release's daemons may send buffers to each other.
peers: true

# Ask for the node's devices here: limits: {nvidia.com/gpu: 8}, amd.com/gpu or gpu.intel.com/i915.
resources:
  requests: {cpu: "1", memory: 2Gi}
runtimeClassName: ""
# The numbers of the groups that own the device nodes.
supplementalGroups: []
env: []
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}

networkPolicy:
  enabled: true
  # Who may reach the daemons, and who their metrics. An empty list lets nobody in.
  clients:
    - podSelector: {}
  monitors:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

# Needs the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}
