{{- if .Values.crds.install }}
# Generated from sdk/towline/resources by `make crds`. Do not edit.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: approvals.towline.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  matchConstraints:
    resourceRules:
    - apiGroups:
      - towline.dev
      apiVersions:
      - '*'
      resources:
      - dispatchnodes
      operations:
      - CREATE
      - UPDATE
  matchConditions:
  - name: is-an-approval
    expression: has(object.spec.decision) || oldObject != null && oldObject.?status.?approval.hasValue()
  variables:
  - name: asked
    expression: oldObject != null && oldObject.?status.?approval.hasValue()
  - name: wasDecided
    expression: variables.asked && has(oldObject.spec.decision)
  - name: decides
    expression: has(object.spec.decision) && !variables.wasDecided
  - name: waits
    expression: variables.asked && oldObject.status.phase == 'Running'
  - name: approvers
    expression: 'variables.asked ? oldObject.status.approval.?approvers.orValue([]) : []'
  validations:
  - expression: '!variables.wasDecided || object.spec.?decision == oldObject.spec.?decision'
    message: a decision is final
    reason: Forbidden
  - expression: '!variables.asked || object.?status.?approval == oldObject.?status.?approval'
    message: the request for an approval cannot change
    reason: Forbidden
  - expression: '!variables.decides || variables.waits'
    message: this task does not wait for an approval
    reason: Forbidden
  - expression: '!variables.decides || object.spec.decision.by == request.userInfo.username'
    messageExpression: '''spec.decision.by must be your own name, '' + request.userInfo.username'
    message: spec.decision.by must be your own name
    reason: Forbidden
  - expression: '!variables.decides || size(variables.approvers) == 0 || variables.approvers.exists(name, name ==
      request.userInfo.username || name in request.userInfo.?groups.orValue([]))'
    message: neither you nor a group of yours is among this task's approvers
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: approvals.towline.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  policyName: approvals.towline.dev
  validationActions:
  - Deny
{{- end }}
