{{- define "towline.afterUninstall" -}}
labels: {{- include "towline.hookLabels" . | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- $name := printf "%s-uninstall" (include "towline.name" .) }}
{{- $clusterName := printf "%s-uninstall" (include "towline.clusterName" .) }}
# Workers belong to their pools, which outlive the release. This Job deletes them once no operator can replace them.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  {{- include "towline.afterUninstall" . | nindent 2 }}
---
# Even for named namespaces: a Role in one that has been deleted could not be made, and would stop the Job for all.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  {{- include "towline.afterUninstall" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  {{- include "towline.afterUninstall" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  {{- include "towline.afterUninstall" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  activeDeadlineSeconds: 120
  template:
    metadata:
      labels: {{- include "towline.hookPodLabels" . | nindent 8 }}
      annotations: {{- include "towline.hookPodAnnotations" . | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 1
      {{- include "towline.podSettings" . | nindent 6 }}
      containers:
        - name: uninstall
          command: [python, -m, towline_operator.kube.uninstall]
          args: {{ toJson .Values.namespaces }}
          resources: {{ toJson .Values.hooks.resources }}
          {{- include "towline.containerSettings" . | nindent 10 }}
