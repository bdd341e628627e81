{{- /* The operator's variables for tracing. It hands them on to each worker, which cannot read its Secrets. */}}
{{- define "towline.tracingEnv" -}}
{{- with .Values.tracing }}
{{- if .endpoint }}
- name: OTEL_EXPORTER_OTLP_ENDPOINT
  value: {{ quote .endpoint }}
{{- end }}
{{- if .protocol }}
- name: OTEL_EXPORTER_OTLP_PROTOCOL
  value: {{ quote .protocol }}
{{- end }}
{{- if (.headersSecret).name }}
- name: OTEL_EXPORTER_OTLP_HEADERS
  valueFrom: {secretKeyRef: {{ toJson .headersSecret }}}
{{- end }}
{{- if .serviceName }}
- name: OTEL_SERVICE_NAME
  value: {{ replace "$" "$$" .serviceName | quote }}
{{- end }}
{{- if .resourceAttributes }}
{{- $pairs := list }}
{{- range $name, $value := .resourceAttributes }}
{{- $pairs = printf "%s=%s" $name (urlquery $value | replace "+" "%20") | append $pairs }}
{{- end }}
- name: OTEL_RESOURCE_ATTRIBUTES
  value: {{ join "," $pairs | quote }}
{{- end }}
{{- if and (hasKey . "sampleRatio") (lt (float64 .sampleRatio) 1.0) }}
- name: OTEL_TRACES_SAMPLER
  value: parentbased_traceidratio
- name: OTEL_TRACES_SAMPLER_ARG
  value: {{ quote .sampleRatio }}
{{- end }}
{{- if .tracedItems }}
- name: TOWLINE_TRACED_ITEMS
  value: {{ int .tracedItems | quote }}
{{- end }}
{{- end }}
{{- end }}
