{{- if not (or (include "towline.bucket" .) .Values.store.volume.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "towline.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep  # Dispatches outlive the release, and their results are here
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.store.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.store.volume.size }}}
{{- end }}
