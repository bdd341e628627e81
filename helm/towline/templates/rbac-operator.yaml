{{- $name := include "towline.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "towline.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "towline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [towline.dev], resources: [dispatches], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [towline.dev], resources: [workerpools], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [towline.dev], resources: [dispatches/status, workerpools/status], verbs: [patch]}
  - {apiGroups: [towline.dev], resources: [dispatchnodes], verbs: [get, list, watch, create, update, deletecollection]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- if .Values.rbac.readHosts }}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "towline.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "towline.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
