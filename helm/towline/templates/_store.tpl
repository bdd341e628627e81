{{- /* The URL of the store's bucket; empty if the store is a volume. */}}
{{- define "towline.bucket" -}}
{{- if and (.Values.store.bucket).url .Values.store.s3.url }}
{{- fail "set only one of store.bucket.url and store.s3.url" }}
{{- end }}
{{- (.Values.store.bucket).url | default .Values.store.s3.url }}
{{- end }}
