{{- $s3 := .Values.store.s3 }}
{{- $bucket := include "towline.bucket" . }}
{{- $worker := .Values.workerImage }}
{{- $workerImage := printf "%s:%s" $worker.repository (default .Chart.AppVersion $worker.tag) }}
{{- $standby := gt (int .Values.replicas) 1 }}
{{- if and $standby (not $bucket) }}
{{- fail "replicas above 1 need a bucket: set store.bucket.url or store.s3.url. A standby could not use the leader's volume." }}
{{- end }}
{{- /* An upgrade with --reuse-values may bring no `gateway`. */}}
{{- $port := int (default 8443 (.Values.gateway).port) }}
{{- if eq $port 8081 }}
{{- fail "gateway.port cannot be 8081, which is the port of the probes and metrics" }}
{{- end }}
{{- $transferPort := ternary 8445 8444 (eq $port 8444) }}
{{- $values := deepCopy .Values }}
{{- if lt $port 1024 }}
{{- /* The operator is not root and has no capabilities, so the pod must allow a low port. */}}
{{- $context := default dict $values.podSecurityContext }}
{{- $sysctls := list (dict "name" "net.ipv4.ip_unprivileged_port_start" "value" (toString $port)) }}
{{- range $context.sysctls }}
{{- if ne .name "net.ipv4.ip_unprivileged_port_start" }}
{{- $sysctls = append $sysctls . }}
{{- end }}
{{- end }}
{{- $_ := set $values "podSecurityContext" (set $context "sysctls" $sysctls) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "towline.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $bucket }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "towline.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "towline.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "towline.name" . }}
      {{- include "towline.podSettings" (dict "Values" $values "Capabilities" .Capabilities) | nindent 6 }}
      {{- if $standby }}
      topologySpreadConstraints:
        - topologyKey: {{ quote .Values.spreadOver }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "towline.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: operator
          {{- include "towline.containerSettings" . | nindent 10 }}
          env:
            - name: TOWLINE_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: TOWLINE_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: TOWLINE_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - name: TOWLINE_SERVICE
              value: {{ include "towline.name" . }}
            - name: TOWLINE_LISTEN_PORT
              value: {{ quote $port }}
            {{- if not $bucket }}
            - name: TOWLINE_TRANSFER_PORT
              value: {{ quote $transferPort }}
            {{- end }}
            - name: TOWLINE_NAMESPACES
              value: {{ toJson .Values.namespaces | quote }}
            - name: TOWLINE_LEASE_SECONDS
              value: {{ quote .Values.leaseSeconds }}
            - name: TOWLINE_TLS_SECRET
              value: {{ quote .Values.tls.existingSecret }}
            - name: TOWLINE_STORE_URL
              value: {{ default "/store" $bucket | quote }}
            - name: TOWLINE_WORKER_IMAGE
              value: {{ dict "name" $workerImage "pullPolicy" $worker.pullPolicy "pullSecrets" $worker.pullSecrets | toJson | quote }}
            {{- if .Values.defaultPool.enabled }}
            - name: TOWLINE_DEFAULT_POOL
              {{- /* The kubelet would expand $(NAME), and turn $$ into $. */}}
              value: {{ default dict .Values.defaultPool.spec | toJson | replace "$" "$$" | quote }}
            {{- end }}
            - name: TOWLINE_APPROVED_POOLS
              value: {{ quote .Values.policies.approvedPools.enabled }}
            - name: TOWLINE_ARCHIVE_AFTER
              value: {{ quote .Values.retention.archiveAfter }}
            {{- with .Values.retention.ttlAfterFinished }}
            - name: TOWLINE_TTL_AFTER_FINISHED
              value: {{ quote . }}
            {{- end }}
            {{- if hasKey .Values.retention "maxFinishedNodes" }}
            - name: TOWLINE_MAX_FINISHED_NODES
              value: {{ int .Values.retention.maxFinishedNodes | quote }}
            {{- end }}
            - name: TOWLINE_READ_HOSTS
              value: {{ quote .Values.rbac.readHosts }}
            - name: TOWLINE_ASSIGNED_USERS
              value: {{ include "towline.assignedUsers" . | default "false" | quote }}
            - name: TOWLINE_WRITE_CONCURRENCY
              value: {{ quote .Values.writeConcurrency }}
            - name: TOWLINE_LOG_LEVEL
              value: {{ .Values.logLevel }}
            {{- with $s3.endpoint }}
            - name: AWS_ENDPOINT_URL
              value: {{ quote . }}
            {{- end }}
            {{- with $s3.region }}
            - name: AWS_REGION
              value: {{ quote . }}
            {{- end }}
            {{- include "towline.tracingEnv" . | nindent 12 }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with (.Values.store.bucket).credentialsSecret | default $s3.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: gateway, containerPort: {{ $port }}}
            - {name: probes, containerPort: 8081}
            {{- if not $bucket }}
            - {name: data, containerPort: {{ $transferPort }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 6
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if not $bucket }}
            - {name: store, mountPath: /store}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if not $bucket }}
        - name: store
          persistentVolumeClaim:
            claimName: {{ default (include "towline.name" .) .Values.store.volume.existingClaim | quote }}
        {{- end }}
