{{- define "towline.name" -}}
{{- ternary .Release.Name (printf "%s-towline" .Release.Name) (contains "towline" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "towline.selector" -}}
app.kubernetes.io/name: towline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "towline.labels" -}}
{{ include "towline.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "towline.metadata" -}}
name: {{ include "towline.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "towline.labels" . | nindent 2 }}
{{- end }}
