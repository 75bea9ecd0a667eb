# Four values have no default: image.repository, sandbox.image, tokensSecret and capsules.

image:
  repository: ""  # built from images/orchestrator
  tag: ""  # the chart's appVersion if empty; it may end in @sha256:…
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each capsule under its name. `manifest` is murmur.yaml, as a map or as text. `files` lie beside it.
#   reviewer:
#     manifest: {version: 1.0.0, …}
#     files: {prompts/system.md: Be brief.}
capsules: {}

# An existing Secret. Each key is a caller's name, and its value is that caller's bearer token. A change needs no restart.
tokensSecret: ""

# Variables for the manifests' ${…}, from existing Secrets.
#   ANTHROPIC_API_KEY: {secret: anthropic, key: api-key}
keys: {}

serve:
  maxSessions: 32
  warm: 0  # Pods to start ahead for each capsule. Each holds its sandbox.requests while it waits
  idleSeconds: 300
  drainSeconds: 25
  auditStdout: false
  publicUrl: ""  # for the agent cards; that of the ingress if empty
  sandboxes: false  # whether callers may start sandboxes of their own, with a capsule's manifest as the ceiling
  images: []  # the images that such a sandbox may have, besides its capsule's
  leaseSeconds: 15  # with a database: how long a replica may be silent before the others remove its Pods
  stopDelaySeconds: 5  # in a rolling update: how long a replica still takes new work before it drains

# More than one needs a database, and a persistence.mode other than `exclusive`.
replicas: 1

# PostgreSQL, for tasks, contexts, conversations, quotas and leases. Without it, they are on the claim.
database:
  secret: ""  # an existing Secret
  key: url  # its key that holds a postgresql:// URL

# S3-compatible storage, for the records of the sessions that have ended.
bucket:
  url: ""  # s3://BUCKET/PREFIX
  secret: ""  # an existing Secret of AWS_* variables, such as the keys and the endpoint; none for workload identity

# An existing Secret whose `seal.key` seals every replica's records. Without it, a key is made on an exclusive claim.
sealKeySecret: ""

# For several replicas only.
disruptionBudget:
  enabled: true
  maxUnavailable: 1

# It takes the place of `replicas`.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  metrics:  # a replica is one Python process, and so can use about one core
    - {type: Resource, resource: {name: cpu, target: {type: AverageValue, averageValue: 500m}}}
  behavior:  # slow to shrink, because a replica that stops ends its sessions
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 300}]

# The sessions' Pods. Their limits come from each manifest's capabilities.resources.
sandbox:
  image: ""  # for capsules that name none; built from images/sandbox, or any image with Python
  pythonImage: ""  # lends its Python to Pods whose image has none, or that set sandbox.user; `image` if empty
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []  # these Secrets must be in the sandbox namespace
  namespace: ""  # <namespace>-<release>-sandboxes if empty
  createNamespace: true
  # The lock needs a `privileged` namespace. Without it, the network plugin must enforce NetworkPolicy.
  networkLock: true
  allowRoot: false  # whether a manifest may set sandbox.user. Such a Pod starts as root, with a writable root file system
  startSeconds: 300
  requests: {cpu: 10m, memory: 32Mi}
  runtimeClassName: ""
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  annotations: {}

# Traces, and with no database the task states. The claim outlives `helm uninstall`.
persistence:
  # exclusive: a ReadWriteOnce claim, for one replica, which takes no calls while it is replaced.
  # shared: a ReadWriteMany claim, for all replicas. It needs a database and sealKeySecret.
  # none: no claim. It needs a database, a bucket and sealKeySecret.
  mode: exclusive
  size: 10Gi
  storageClass: null  # null is the cluster's default class, and "" is none
  volumeName: ""
  existingClaim: ""
  annotations: {}

service:
  type: ClusterIP
  port: 8080
  annotations: {}

ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

# Where spans go, for capsules that name no otel_endpoint: a collector of yours, or the stack below.
collector:
  endpoint: ""  # OTLP over HTTP, such as http://otel-collector.monitoring:4318

# Tempo and Grafana in one Pod, as compose/ sets them up.
stack:
  enabled: false
  existingClaim: ""  # for Tempo's data, which otherwise lasts as long as the Pod
  tempo:
    image: grafana/tempo:2.9.0
    resources:
      requests: {cpu: 50m, memory: 256Mi}
  grafana:
    image: grafana/grafana:13.1.0
    resources:
      requests: {cpu: 50m, memory: 256Mi}

# The orchestrator's Pod. The stack and the chart's tests are scheduled as it is.
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
# Replace the ids with null where the cluster assigns them.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
annotations: {}
podAnnotations: {}
podLabels: {}
serviceAccountAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
