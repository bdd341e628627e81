{{- $s3 := .Values.store.s3 }}
{{- $worker := .Values.workerImage }}
{{- $workerImage := printf "%s:%s" $worker.repository (default .Chart.AppVersion $worker.tag) }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "towline.metadata" . | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "towline.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "towline.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "towline.name" . }}
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
        - name: operator
          image: "{{ .Values.image.repository }}:{{ default .Chart.AppVersion .Values.image.tag }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: TOWLINE_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: TOWLINE_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - name: TOWLINE_SERVICE
              value: {{ include "towline.name" . }}
            - name: TOWLINE_STORE_URL
              value: {{ default "/store" $s3.url | quote }}
            - name: TOWLINE_WORKER_IMAGE
              value: {{ dict "name" $workerImage "pullPolicy" $worker.pullPolicy "pullSecrets" $worker.pullSecrets | toJson | quote }}
            {{- if .Values.defaultPool.enabled }}
            - name: TOWLINE_DEFAULT_POOL
              {{- /* The kubelet would expand $(NAME), and turn $$ into $. */}}
              value: {{ default dict .Values.defaultPool.spec | toJson | replace "$" "$$" | quote }}
            {{- end }}
            - name: TOWLINE_ARCHIVE_AFTER
              value: {{ quote .Values.retention.archiveAfter }}
            {{- with .Values.retention.ttlAfterFinished }}
            - name: TOWLINE_TTL_AFTER_FINISHED
              value: {{ quote . }}
            {{- end }}
            - name: TOWLINE_READ_HOSTS
              value: {{ quote .Values.rbac.readHosts }}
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
            {{- with .Values.tracing.endpoint }}
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: {{ quote . }}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with $s3.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: gateway, containerPort: 8080}
            - {name: probes, containerPort: 8081}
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
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if not $s3.url }}
            - {name: store, mountPath: /store}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if not $s3.url }}
        - name: store
          persistentVolumeClaim:
            claimName: {{ default (include "towline.name" .) .Values.store.volume.existingClaim | quote }}
        {{- end }}
