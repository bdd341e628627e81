{{- define "towline.workloadRules" }}
  # It creates children and the runs of schedules, patches `cancel` into them, and deletes Dispatches whose time is up.
  - {apiGroups: [towline.dev], resources: [dispatches], verbs: [get, list, watch, create, patch, delete]}
  # It creates the default pool and private ones, and deletes the private ones.
  - {apiGroups: [towline.dev], resources: [workerpools], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [towline.dev], resources: [dispatches/status, workerpools/status], verbs: [patch]}
  - {apiGroups: [towline.dev], resources: [dispatchschedules], verbs: [get, list, watch]}
  - {apiGroups: [towline.dev], resources: [dispatchschedules/status], verbs: [patch]}
  - {apiGroups: [towline.dev], resources: [dispatchtemplates], verbs: [get, list, watch]}
  - {apiGroups: [towline.dev], resources: [dispatchtemplates/status], verbs: [patch]}
  # With OwnerReferencesPermissionEnforcement, setting an object's owner takes the right to delete the object.
  - {apiGroups: [towline.dev], resources: [dispatchnodes], verbs: [get, list, watch, create, update, delete, deletecollection]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list, create, patch]}
{{- end }}
{{- $name := include "towline.name" . }}
{{- $clusterName := include "towline.clusterName" . }}
{{- $subjects := dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace | list | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "towline.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels: {{- include "towline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- if .Values.rbac.readHosts }}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  {{- end }}
  {{- if not .Values.namespaces }}
  {{- include "towline.workloadRules" . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  labels: {{- include "towline.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects: {{ $subjects }}
{{- range .Values.namespaces }}
{{- if eq . $.Release.Namespace }}
{{- fail (printf "namespaces must not include the operator's own, %s: workers there could take on its rights" .) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-operator
  namespace: {{ quote . }}
  labels: {{- include "towline.labels" $ | nindent 4 }}
rules: {{- include "towline.workloadRules" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-operator
  namespace: {{ quote . }}
  labels: {{- include "towline.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-operator}
subjects: {{ $subjects }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "towline.metadata" . | nindent 2 }}
rules:
  # The right to create cannot be limited to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-key], verbs: [get]}
  {{- with .Values.tls.existingSecret }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote . }}], verbs: [get]}
  {{- else }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-ca], verbs: [get, update]}
  {{- end }}
  # The leader moves the label that the Service selects.
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "towline.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ $subjects }}
