# With no values, this runs two nodes, a small Postgres and NATS, and a workspace that answers with no model.

image:
  # No image is published. Build the Dockerfile, push it, and name it here.
  repository: dispatchd
  # The default is the chart's appVersion. A digest takes the place of the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""

replicas: 2
resources:
  requests: { cpu: 100m, memory: 128Mi }
  limits: { memory: 1Gi }
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # Of the CPU request. 0 leaves CPU out.
  cpuPercent: 70
  # More metrics, in the form that a HorizontalPodAutoscaler takes.
  metrics: []

# A Deployment for each role, so that only `control` has the master key.
split: false
# A role may have its own `replicas`, `resources` and `autoscaling`, which are laid over those above,
# and `extraEnv`, `extraEnvFrom`, `extraVolumes` and `extraVolumeMounts`, which are added to those below.
roles:
  gateway: {}
  worker: {}
  control: {}

# Set one of the four. With none, the workspace is the chart's files/workspace.
workspace:
  # Each file's text by its path, such as apps/billing/AGENTS.md.
  files: {}
  configMap:
    name: ""
    # A key cannot hold a slash, so list each file as { key, path } if any is in a folder.
    items: []
  git:
    repo: ""
    ref: HEAD
    # The workspace's folder in the repository.
    path: ""
    periodSeconds: 30
    # A Secret with `username` and `password`.
    httpsSecret: ""
    # A Secret with `ssh-privatekey` and `known_hosts`.
    sshSecret: ""
    image: registry.k8s.io/git-sync/git-sync:v4.7.1
    resources:
      requests: { cpu: 10m, memory: 32Mi }
      limits: { memory: 256Mi }
  image:
    # The image needs `cp`.
    reference: ""
    path: /workspace

secrets:
  # A Secret to use in place of generated keys. Argo CD and `helm template` need one. It holds DISPATCHD_MASTER_KEY,
  # DISPATCHD_ADMIN_TOKEN, DISPATCHD_METRICS_TOKEN and A2A_SECRET; DISPATCHD_NODE_TOKEN for split roles; POSTGRES_PASSWORD
  # and NATS_PASSWORD, of letters and digits, for bundled servers; and DISPATCHD_MASTER_KEY_PREVIOUS and ACCESS_TOKENS if wanted.
  existingSecret: ""

# One node with SQLite on a volume, and no Postgres or NATS. It needs `replicas: 1`.
embedded:
  enabled: false
  storage: { size: 10Gi, className: "" }
  existingClaim: ""

postgres:
  # A Secret with the URL of your own Postgres. Without it, the bundled one runs.
  existingSecret: ""
  urlKey: DATABASE_URL
  # A Secret with `ca.crt`. The server's certificate and name are then verified.
  caSecret: ""
  # A Secret with `tls.crt` and `tls.key`.
  clientSecret: ""
  # For a trial: one pod, with no standby and no backups.
  bundled:
    # This is an Alpine image, whose user is 70.
    image: postgres:17-alpine
    storage: { size: 10Gi, className: "" }
    resources:
      requests: { cpu: 100m, memory: 256Mi }
      limits: { memory: 1Gi }

nats:
  # Your own NATS: its URL, or a Secret with a URL that holds a password or a token. With neither, the bundled one runs.
  url: ""
  existingSecret: ""
  urlKey: NATS_URL
  # A Secret with `ca.crt`.
  caSecret: ""
  # A Secret with `tls.crt` and `tls.key`.
  clientSecret: ""
  # A Secret with `nats.creds`.
  credsSecret: ""
  streamReplicas: 1
  bundled:
    image: nats:2.12-alpine
    resources:
      requests: { cpu: 50m, memory: 64Mi }
      limits: { memory: 512Mi }

# What the agents' shell needs of a worker's pod. With neither of the first two, its tools are refused.
# Either takes that pod out of the `baseline` and `restricted` Pod Security levels.
sandbox:
  # Runs the pod in a user namespace, with /proc unmasked. It needs Kubernetes 1.33.
  userNamespaces: false
  # A RuntimeClass whose pods may make namespaces and mount /proc.
  runtimeClassName: ""
  # The runtime's default profiles forbid making namespaces. Name your own with { type: Localhost, localhostProfile: … }.
  seccompProfile: { type: Unconfined }
  appArmorProfile: { type: Unconfined }

# How long a node waits for Postgres and NATS. The startup probe follows from it.
startTimeoutSeconds: 120
# The pod's grace period follows from these.
drain:
  # How long a stopping node goes on serving, while load balancers learn that it is leaving.
  delaySeconds: 5
  # How long running steps then get. Make it longer than your slowest action.
  timeoutSeconds: 90

# The address that agent cards and webhooks use. The default is the Ingress's, or https:// and the route's first host.
publicUrl: ""
service:
  type: ClusterIP
  annotations: {}
ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}
httpRoute:
  enabled: false
  parentRefs: []
  hostnames: []
  # 0s is no limit, since a request stays open while an agent works. "" leaves it to the Gateway.
  requestTimeout: 0s

# TLS for the admin API.
grpc:
  # A Secret with `tls.crt`, `tls.key` and `ca.crt`, for the name <fullname>-control.<namespace>.svc.
  tlsSecret: ""
  # A Secret with `tls.crt` and `tls.key` from the same authority. Every client then needs such a certificate.
  clientSecret: ""

networkPolicy:
  enabled: false
  # Who may connect, besides the release's own pods. Each is a list of a NetworkPolicy's peers.
  httpFrom:
    - namespaceSelector: {}
  metricsFrom:
    - namespaceSelector: {}
  grpcFrom: []
  # With any rules here, nodes reach only these, DNS and the release's own pods.
  egress: []

log:
  format: json
  # As RUST_LOG, such as dispatchd=debug.
  filter: ""
otel:
  # Setting it turns traces on.
  endpoint: ""
  protocol: http/protobuf
  serviceName: dispatchd
  resourceAttributes: {}
  # A Secret with `OTEL_EXPORTER_OTLP_HEADERS`.
  headersSecret: ""
  # Puts prompts and answers in spans.
  captureMessageContent: false

# These two need the Prometheus Operator. `labels` are for its selectors.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: { grafana_dashboard: "1" }

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
spread:
  topologyKeys: [kubernetes.io/hostname, topology.kubernetes.io/zone]
  whenUnsatisfiable: ScheduleAnyway

# For every pod, the bundled ones and the test's too.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}

# For dispatchd's nodes.
serviceAccount:
  annotations: {}
extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []
