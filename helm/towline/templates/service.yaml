apiVersion: v1
kind: Service
metadata: {{- include "towline.metadata" . | nindent 2 }}
spec:
  selector: {{- include "towline.selector" . | nindent 4 }}
    towline.dev/leader: {{ include "towline.name" . }}
  ports:
    - {name: gateway, port: 8443, targetPort: gateway}
{{- if not (include "towline.bucket" .) }}
---
# Workers move large values through this one, to a process that does not schedule.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "towline.name" . }}-data
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict "app.kubernetes.io/component" "data") (include "towline.labels" . | fromYaml) | toJson }}
spec:
  selector: {{- include "towline.selector" . | nindent 4 }}
    towline.dev/leader: {{ include "towline.name" . }}
  ports:
    - {name: data, port: 8443, targetPort: data}
{{- end }}
