# The operator's image. An empty tag stands for the chart's appVersion.
image:
  repository: towline-operator
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# What a worker runs when its pool's template names no image. Its pull secrets must be in the worker's namespace.
workerImage:
  repository: towline-worker
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The namespaces that this release serves, which must exist; empty: all. Releases whose lists share no name can
# run side by side, each in a namespace of its own, and all but the first with crds.install false.
namespaces: []

# With 2, a standby takes over when the leader dies. That needs a bucket.
replicas: 1
# The label of hosts over whose values the replicas spread, such as topology.kubernetes.io/zone.
spreadOver: kubernetes.io/hostname
# How long a leader may be silent before another takes over.
leaseSeconds: 10

gateway:
  # The pod's port for workers and clients; the Service's is always 8443. A private GKE control plane reaches only
  # 443 and 10250. Below 1024, the pod gets the safe sysctl net.ipv4.ip_unprivileged_port_start.
  port: 8443

tls:
  # A Secret with tls.crt, tls.key and ca.crt for the name SERVICE.NAMESPACE.svc, as cert-manager writes it.
  # It is read again every 10 s. Empty: the operator makes and renews its own certificates.
  existingSecret: ""

# The pool named `default`, which the operator creates in a namespace on first use and never changes afterwards.
defaultPool:
  enabled: true
  spec:
    maxWorkers: 10
    template:
      spec:
        containers:
          - name: worker
            resources:
              requests: {cpu: 100m, memory: 256Mi}

# Where large results, code bundles and logs are kept: on a volume or, if bucket.url or s3.url is set, in a bucket.
store:
  volume:
    size: 10Gi
    storageClass: ""  # empty: the cluster's default
    existingClaim: ""
  bucket:
    url: ""  # gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or s3://BUCKET/PREFIX
    credentialsSecret: ""  # a Secret of GOOGLE_*, AZURE_* or AWS_* variables; empty for workload identity
  s3:
    url: ""  # s3://BUCKET/PREFIX
    endpoint: ""  # of a server other than Amazon's; workers and the operator must both reach it
    region: ""
    credentialsSecret: ""  # a Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY

# For Dispatches that do not set these themselves, counted from their end.
retention:
  archiveAfter: 1h  # its Nodes move from the API server to the store
  ttlAfterFinished: 30d  # it is deleted, with its data; empty: never
  maxFinishedNodes: 20000  # while the API server holds more, the oldest Dispatches are archived early

# For the operator and all workers. Any other OTEL_* variable can go in `env`.
tracing:
  endpoint: ""  # an OTLP receiver, such as http://collector.monitoring:4318
  protocol: ""  # http/protobuf (the default) or grpc
  # A Secret in the operator's namespace, whose key holds name=value,name=value. Every task can read it.
  headersSecret: {name: "", key: headers}
  serviceName: ""  # empty: towline
  resourceAttributes: {}
  sampleRatio: 1  # of the Dispatches whose submitter has no trace
  tracedItems: 10000  # of one forEach; failures come on top

# The operator always serves /metrics, on port 8081. The first two need the Prometheus Operator's CRDs.
metrics:
  serviceMonitor: {enabled: false, interval: 30s, labels: {}}
  alerts: {enabled: false, labels: {}}
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}  # a ConfigMap, for Grafana's sidecar

# The web page, for a team. It has no rights of its own: each request goes to the API server with the viewer's token.
ui:
  enabled: false
  replicas: 1
  # The header in which a proxy in front passes the viewer's token. Without a proxy, the page asks for a token.
  tokenHeader: Authorization
  traceUrl: ""  # where traces are shown, with {trace_id} and, if you like, {span_id}
  ingress:
    enabled: false
    host: ""  # the page needs a host of its own
    className: ""
    tlsSecret: ""  # empty only if TLS ends before the Ingress, or it has a default certificate
    annotations: {}
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 2Gi}
  podLabels: {}
  podAnnotations: {}

# `helm test` runs a Dispatch on this pool, and deletes it.
test:
  namespace: ""  # empty: the first of `namespaces`, or else default
  pool: default

# For the pod of `helm test`, and the one that removes the workers after `helm uninstall`.
hooks:
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}  # besides those that keep out the sidecars of Istio, Linkerd, Kuma and Consul

# The chart installs and upgrades the CRDs and their admission policies, and never deletes them.
# If false, apply crds/ yourself.
crds:
  install: true

rbac:
  # Lets the operator watch the cluster's hosts, for `runOn: everyHost`, placement by host labels, and leaving a cordoned host.
  readHosts: true
  # Adds Towline's resources to the built-in roles view, edit and admin.
  aggregate: true
  # Who may reach the operator through the API server's proxy. Each Dispatch's data needs its own key as well.
  # On GKE, system:authenticated is anyone with a Google account: name your own groups.
  clients:
    - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
  # Who may use port-forward instead, where the API server reaches no pod. This opens every port of every pod in
  # the operator's namespace to them, whatever the network policies.
  portForwardClients: []

policies:
  # Only the operator may write a Node's status.
  nodeStatus:
    enabled: true
    exemptUsers: []  # such as the service account that restores backups
  # Only those with the ClusterRole towline-approve may write WorkerPools, and no Dispatch may have spec.workers.
  approvedPools:
    enabled: false
    namespaceSelector: {}  # where; empty: in every namespace that is served

# Lets only workers and these peers (as in a NetworkPolicy's `from`) reach the operator.
networkPolicy:
  enabled: false
  apiServer: []  # required, since clients come through it: [{ipBlock: {cidr: 10.0.0.0/28}}], say
  monitoring: []  # who may reach the port of the probes and metrics

# The operator's. Annotations can give it a cloud identity for the bucket.
serviceAccount:
  annotations: {}

# How many writes of Nodes are in flight at once.
writeConcurrency: 32
logLevel: INFO  # DEBUG, INFO, WARNING or ERROR
# More environment for the operator, as in a pod. Workers get its OTEL_* variables too.
env: []

# For the operator's pod. Those of workers are in each pool's template.
podLabels: {}
podAnnotations: {}
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 4Gi}

# Whether the cluster gives each pod its UID and fsGroup. If so, the default fsGroup below is left out, and workers name no user.
# `auto` means true on OpenShift.
assignedUsers: auto

# For the pods of the operator, the web page and the hooks.
podSecurityContext:
  runAsNonRoot: true
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
