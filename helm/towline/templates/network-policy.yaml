{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- if not .apiServer }}
{{- fail "networkPolicy.apiServer must say where the API server's requests come from, or clients could read no logs or results" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "towline.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "towline.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: gateway}]
      from:
        - namespaceSelector: {matchExpressions: {{ include "towline.served" $ }}}
          podSelector: {matchExpressions: [{key: towline.dev/pool, operator: Exists}]}
        {{- range .apiServer }}
        - {{ toJson . }}
        {{- end }}
    {{- if not (include "towline.bucket" $) }}
    - ports: [{port: data}]
      from:
        - namespaceSelector: {matchExpressions: {{ include "towline.served" $ }}}
          podSelector: {matchExpressions: [{key: towline.dev/pool, operator: Exists}]}
    {{- end }}
    {{- with .monitoring }}
    - ports: [{port: probes}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
