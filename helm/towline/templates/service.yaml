apiVersion: v1
kind: Service
metadata: {{- include "towline.metadata" . | nindent 2 }}
spec:
  selector: {{- include "towline.selector" . | nindent 4 }}
  ports:
    - {name: gateway, port: 8080, targetPort: gateway}
