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

# Where large results, code bundles and logs are kept: on a volume or, if s3.url is set, in a bucket.
store:
  volume:
    size: 10Gi
    storageClass: ""  # empty: the cluster's default
    existingClaim: ""
  s3:
    url: ""  # s3://BUCKET/PREFIX
    endpoint: ""  # of a server other than Amazon's; workers and the operator must both reach it
    region: ""
    credentialsSecret: ""  # a Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY

# For Dispatches that do not set these themselves, counted from their end.
retention:
  archiveAfter: 1h  # its Nodes move from the API server to the store
  ttlAfterFinished: 30d  # it is deleted, with its data; empty: never

tracing:
  endpoint: ""  # an OTLP/HTTP receiver, such as http://collector.monitoring:4318

crds:
  install: true

rbac:
  # Lets the operator list the cluster's hosts, for `runOn: everyHost` and placement by host labels.
  readHosts: true
  # Adds Towline's resources to the built-in roles view, edit and admin.
  aggregate: true
  # Who may reach the operator through the API server's proxy. Each Dispatch's data needs its own key as well.
  clients:
    - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}

serviceAccount:
  annotations: {}

# How many writes of Nodes are in flight at once.
writeConcurrency: 32
logLevel: INFO
# More environment for the operator, as in a pod: OTEL_EXPORTER_OTLP_HEADERS, say.
env: []

resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 4Gi}
podSecurityContext:
  runAsNonRoot: true
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
