{{- define "towline.image" -}}
{{ .Values.image.repository }}:{{ default .Chart.AppVersion .Values.image.tag }}
{{- end }}

{{- /* Not empty if the cluster gives each pod its UID and fsGroup, and refuses fixed ones. */}}
{{- define "towline.assignedUsers" -}}
{{- $given := toString .Values.assignedUsers }}
{{- if or (eq $given "true") (and (ne $given "false") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end }}
{{- end }}

{{- /* What the operator's pod shares with those of the web page, the test and the uninstall. */}}
{{- define "towline.podSettings" -}}
enableServiceLinks: false
{{- $context := default dict .Values.podSecurityContext }}
{{- if and (include "towline.assignedUsers" .) (eq (int $context.fsGroup) 65532) }}
{{- $context = omit $context "fsGroup" }}
{{- end }}
securityContext: {{ toJson $context }}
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
{{- end }}

{{- define "towline.containerSettings" -}}
image: {{ include "towline.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- /* A pod with a service mesh's sidecar never completes. The hooks talk only to the API server, so they opt out. */}}
{{- define "towline.hookPodLabels" -}}
{{ include "towline.hookLabels" . }}
sidecar.istio.io/inject: "false"
kuma.io/sidecar-injection: disabled
{{- end }}

{{- define "towline.hookPodAnnotations" -}}
{{- $optOut := dict "linkerd.io/inject" "disabled" "consul.hashicorp.com/connect-inject" "false" }}
{{- merge (dict) (default dict .Values.hooks.podAnnotations) $optOut | toYaml }}
{{- end }}

{{- /* Not the operator's name, which its Deployment, budget and NetworkPolicy select. */}}
{{- define "towline.hookLabels" -}}
app.kubernetes.io/name: towline-hook
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
