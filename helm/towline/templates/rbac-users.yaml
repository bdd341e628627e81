{{- $name := include "towline.name" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "towline.clusterName" . }}-view
  labels: {{- include "towline.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - {apiGroups: [towline.dev], resources: [dispatches, dispatchnodes, dispatchschedules, dispatchtemplates, workerpools], verbs: [get, list, watch]}
---
# For approvers, who start nothing. A decision is a patch of a Node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "towline.clusterName" . }}-decide
  labels: {{- include "towline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [towline.dev], resources: [dispatches, dispatchschedules, dispatchtemplates, workerpools], verbs: [get, list, watch]}
  - {apiGroups: [towline.dev], resources: [dispatchnodes], verbs: [get, list, watch, patch]}
---
# The right to create a Dispatch, a template, a schedule or a pool is the right to run code in that namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "towline.clusterName" . }}-edit
  labels: {{- include "towline.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
  - apiGroups: [towline.dev]
    resources: [dispatches, dispatchschedules, dispatchtemplates, workerpools]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - {apiGroups: [towline.dev], resources: [workerpools/scale], verbs: [get, update, patch]}
  - {apiGroups: [towline.dev], resources: [dispatchnodes], verbs: [get, list, watch, create, update, patch]}
{{- /* `helm test` is a client too, under the operator's account. */}}
{{- with append .Values.rbac.clients (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-client
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "towline.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:{{ $name }}:8443"], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-client
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "towline.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-client}
subjects: {{ toJson . }}
{{- end }}
{{- with .Values.rbac.portForwardClients }}
{{- range . }}
{{- if has .name (list "system:authenticated" "system:unauthenticated" "system:anonymous") }}
{{- fail (printf "rbac.portForwardClients opens every pod in the operator's namespace, so name your users in place of %s" .name) }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-port-forward
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "towline.labels" $ | nindent 4 }}
rules:
  # The Service's Endpoints name the leader's pod and port. That pod's name changes, so no rule can name it.
  - {apiGroups: [""], resources: [endpoints], resourceNames: [{{ quote $name }}], verbs: [get]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-port-forward
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "towline.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-port-forward}
subjects: {{ append . (dict "kind" "ServiceAccount" "name" $name "namespace" $.Release.Namespace) | toJson }}
{{- end }}
