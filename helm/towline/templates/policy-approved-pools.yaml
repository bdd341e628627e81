{{- if .Values.policies.approvedPools.enabled }}
{{- $name := printf "%s-approved-pools" (include "towline.clusterName" .) }}
# Every worker is made from a WorkerPool, so guarding those covers all ways in which a task can name one.
# A task's own `image` may be packed out of sight, so the operator holds it against the pool's `taskImages`.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "towline.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- if .Values.namespaces }}
    namespaceSelector: {matchExpressions: {{ include "towline.served" . }}}
    {{- end }}
    resourceRules:
      - {apiGroups: [towline.dev], apiVersions: ["*"], resources: [dispatches], operations: [CREATE]}
      - {apiGroups: [towline.dev], apiVersions: ["*"], resources: [dispatchschedules, dispatchtemplates], operations: [CREATE, UPDATE]}
      - apiGroups: [towline.dev]
        apiVersions: ["*"]
        resources: [workerpools, workerpools/scale]
        operations: [CREATE, UPDATE, DELETE]
  variables:
    - name: isPool
      expression: request.resource.resource == 'workerpools'
    - name: isDefault
      expression: >-
        request.operation == 'CREATE' && request.name == 'default'
        && request.userInfo.username == '{{ include "towline.user" . }}'
    # Deleting is guarded too, or a user could swap a narrowed default pool for the chart's.
    - name: isCleanUp
      expression: >-
        request.operation == 'DELETE'
        && (has(oldObject.metadata.ownerReferences) || has(namespaceObject.metadata.deletionTimestamp))
  validations:
    # For the operator too, which creates child Dispatches from what tasks return.
    - expression: variables.isPool || !has(object.spec.workers)
      message: this namespace runs only approved pools, so remove spec.workers and name one (kubectl get workerpools)
      reason: Invalid
    # The rule above would refuse each of its runs. This one says so when the schedule is applied.
    - expression: >-
        request.resource.resource != 'dispatchschedules' || !has(object.spec.dispatch.workers)
        || (oldObject != null && has(oldObject.spec.dispatch.workers))
      message: this namespace runs only approved pools, so remove spec.dispatch.workers and name one (kubectl get workerpools)
      reason: Invalid
    - expression: >-
        !variables.isPool || variables.isDefault || variables.isCleanUp
        || authorizer.group('towline.dev').resource('workerpools').namespace(request.namespace)
          .name(request.name).check('approve').allowed()
      message: this namespace runs only approved pools, and you lack the right to approve workerpools
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "towline.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  {{- with .Values.policies.approvedPools.namespaceSelector }}
  matchResources: {namespaceSelector: {{ toJson . }}}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "towline.clusterName" . }}-approve
  labels: {{- include "towline.labels" . | nindent 4 }}
rules:
  - apiGroups: [towline.dev]
    resources: [workerpools]
    verbs: [approve, get, list, watch, create, update, patch, delete, deletecollection]
  - {apiGroups: [towline.dev], resources: [workerpools/scale], verbs: [get, update, patch]}
{{- end }}
