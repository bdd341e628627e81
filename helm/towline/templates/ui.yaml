{{- /* An upgrade with --reuse-values may bring no `ui`, or only the keys that it sets. */}}
{{- if (.Values.ui).enabled }}
{{- $ui := .Values.ui }}
{{- $name := printf "%s-ui" (include "towline.name" .) }}
{{- /* Not the operator's name, which its Deployment, budget and NetworkPolicy select. */}}
{{- $selector := dict "app.kubernetes.io/name" "towline-ui" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict) $selector (include "towline.labels" . | fromYaml) }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
# No role is bound to this account, and its token is not mounted.
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ toJson $metadata }}
spec:
  replicas: {{ dig "replicas" 1 $ui }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict) $labels (default dict $ui.podLabels) | toJson }}
      annotations: {{ default dict $ui.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      {{- include "towline.podSettings" . | nindent 6 }}
      containers:
        - name: ui
          {{- include "towline.containerSettings" . | nindent 10 }}
          command: [python, -m, towline.ui.shared]
          args:
            - --ca-file=/etc/cluster/ca.crt
            - --token-header={{ default "Authorization" $ui.tokenHeader }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- with $ui.traceUrl }}
            {{- /* The kubelet would expand $(NAME), and turn $$ into $. */}}
            - {{ printf "--trace-url=%s" . | replace "$" "$$" | quote }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ default dict $ui.resources | toJson }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: cluster, mountPath: /etc/cluster, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: cluster, configMap: {name: kube-root-ca.crt}}
---
apiVersion: v1
kind: Service
metadata: {{ toJson $metadata }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- if ($ui.ingress).enabled }}
{{- $host := required "ui.ingress.host must name the page's host" $ui.ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{ merge (dict "annotations" (default dict $ui.ingress.annotations)) $metadata | toJson }}
spec:
  {{- with $ui.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ui.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ $name }}, port: {name: http}}}
{{- end }}
{{- end }}
