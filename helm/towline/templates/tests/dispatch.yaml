{{- $namespace := .Values.test.namespace | default (first .Values.namespaces) | default "default" }}
# The only test hook, because `helm test --logs` takes every one for a pod. So it borrows the operator's account.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "towline.name" . }}-test
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "towline.hookPodLabels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    {{- include "towline.hookPodAnnotations" . | nindent 4 }}
spec:
  serviceAccountName: {{ include "towline.name" . }}
  restartPolicy: Never
  {{- include "towline.podSettings" . | nindent 2 }}
  containers:
    - name: test
      command: [python, -m, towline.doctor.trial, {{ quote $namespace }}, {{ quote .Values.test.pool }}]
      resources: {{ toJson .Values.hooks.resources }}
      {{- include "towline.containerSettings" . | nindent 6 }}
      volumeMounts: [{name: tmp, mountPath: /tmp}]
  volumes: [{name: tmp, emptyDir: {}}]
