# Generated from sdk/towline/resources by `make crds`. Do not edit.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tasks.towline.dev
spec:
  matchConstraints:
    resourceRules:
    - apiGroups:
      - towline.dev
      apiVersions:
      - '*'
      resources:
      - dispatches
      operations:
      - CREATE
      - UPDATE
  validations:
  - expression: oldObject == null || object.spec.?tasks == oldObject.spec.?tasks
    message: tasks cannot change once the Dispatch is applied; create a new Dispatch
  - expression: oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !(has(dyn(self).sleep)
      || has(self.approval) || has(self.template) || (has(self.call) != has(dyn(self).command))))) == 0
    messageExpression: '''task '' + object.spec.tasks.filter(self, !(has(dyn(self).sleep) || has(self.approval)
      || has(self.template) || (has(self.call) != has(dyn(self).command))))[0].name + '': exactly one of call and
      command must be set'''
    message: exactly one of call and command must be set
  - expression: oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !(!has(dyn(self).command)
      || (!has(dyn(self).args) || size(dyn(self).args) == 0) && (!has(dyn(self).kwargs) || size(dyn(self).kwargs)
      == 0)))) == 0
    messageExpression: '''task '' + object.spec.tasks.filter(self, !(!has(dyn(self).command) || (!has(dyn(self).args)
      || size(dyn(self).args) == 0) && (!has(dyn(self).kwargs) || size(dyn(self).kwargs) == 0)))[0].name + ": args
      and kwargs go with call; put a command''s arguments in command"'
    message: args and kwargs go with call; put a command's arguments in command
  - expression: oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !(!has(dyn(self).sleep)
      || !has(self.call) && !has(dyn(self).command) && !has(dyn(self).forEach) && !has(self.runOn) && !has(self.gang)
      && !has(self.service)))) == 0
    messageExpression: '''task '' + object.spec.tasks.filter(self, !(!has(dyn(self).sleep) || !has(self.call) &&
      !has(dyn(self).command) && !has(dyn(self).forEach) && !has(self.runOn) && !has(self.gang) && !has(self.service)))[0].name
      + '': sleep cannot have call, command, forEach, runOn, gang or service'''
    message: sleep cannot have call, command, forEach, runOn, gang or service
  - expression: oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !(!has(dyn(self).approval)
      || !has(self.call) && !has(dyn(self).command) && !has(dyn(self).forEach) && !has(self.runOn) && !has(self.gang)
      && !has(self.service)))) == 0
    messageExpression: '''task '' + object.spec.tasks.filter(self, !(!has(dyn(self).approval) || !has(self.call)
      && !has(dyn(self).command) && !has(dyn(self).forEach) && !has(self.runOn) && !has(self.gang) && !has(self.service)))[0].name
      + '': approval cannot have call, command, forEach, runOn, gang or service'''
    message: approval cannot have call, command, forEach, runOn, gang or service
  - expression: oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !(!has(dyn(self).sleep)
      || !has(self.approval)))) == 0
    messageExpression: '''task '' + object.spec.tasks.filter(self, !(!has(dyn(self).sleep) || !has(self.approval)))[0].name
      + '': at most one of sleep and approval may be set'''
    message: at most one of sleep and approval may be set
  - expression: oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !(!has(self.throttle)
      || !has(self.gang) && !has(self.runOn) && !has(self.service) && !has(dyn(self).sleep) && !has(self.approval))))
      == 0
    messageExpression: '''task '' + object.spec.tasks.filter(self, !(!has(self.throttle) || !has(self.gang) && !has(self.runOn)
      && !has(self.service) && !has(dyn(self).sleep) && !has(self.approval)))[0].name + '': throttle cannot go with
      gang, runOn, service, sleep or approval'''
    message: throttle cannot go with gang, runOn, service, sleep or approval
  - expression: oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !(!has(self.throttle)
      || has(self.throttle.concurrency) || has(self.throttle.rate)))) == 0
    messageExpression: '''task '' + object.spec.tasks.filter(self, !(!has(self.throttle) || has(self.throttle.concurrency)
      || has(self.throttle.rate)))[0].name + '': a throttle needs concurrency or rate'''
    message: a throttle needs concurrency or rate
  - expression: oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !(!has(self.template)
      || !has(self.call) && !has(dyn(self).command) && !has(dyn(self).sleep) && !has(self.approval)))) == 0
    messageExpression: '''task '' + object.spec.tasks.filter(self, !(!has(self.template) || !has(self.call) && !has(dyn(self).command)
      && !has(dyn(self).sleep) && !has(self.approval)))[0].name + '': template cannot have call, command, sleep
      or approval'''
    message: template cannot have call, command, sleep or approval
  - expression: oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !(!has(self.parse)
      || has(dyn(self).command)))) == 0
    messageExpression: '''task '' + object.spec.tasks.filter(self, !(!has(self.parse) || has(dyn(self).command)))[0].name
      + '': parse goes with command'''
    message: parse goes with command
  - expression: oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !(!has(self.stdout)
      || has(dyn(self).command) && !has(self.parse)))) == 0
    messageExpression: '''task '' + object.spec.tasks.filter(self, !(!has(self.stdout) || has(dyn(self).command)
      && !has(self.parse)))[0].name + '': stdout goes with command, and not with parse'''
    message: stdout goes with command, and not with parse
  - expression: oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !(!has(self.service)
      || !has(dyn(self).forEach) && !has(self.runOn) && !has(self.gang) && !has(self.group)))) == 0
    messageExpression: '''task '' + object.spec.tasks.filter(self, !(!has(self.service) || !has(dyn(self).forEach)
      && !has(self.runOn) && !has(self.gang) && !has(self.group)))[0].name + '': a service cannot have forEach,
      runOn, gang or group'''
    message: a service cannot have forEach, runOn, gang or group
  - expression: 'oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !(has(dyn(self).forEach)
      ? !has(self.runOn) && !has(self.gang) : !has(self.runOn) || !has(self.gang)))) == 0'
    messageExpression: '''task '' + object.spec.tasks.filter(self, !(has(dyn(self).forEach) ? !has(self.runOn) &&
      !has(self.gang) : !has(self.runOn) || !has(self.gang)))[0].name + '': at most one of forEach, runOn and gang
      may be set'''
    message: at most one of forEach, runOn and gang may be set
  - expression: oldObject != null || !has(object.spec.tasks) || size(object.spec.tasks.filter(self, !((!has(self.isolation)
      || self.isolation != 'pod') && !has(self.image) || !has(self.runOn) && !has(self.gang)))) == 0
    messageExpression: '''task '' + object.spec.tasks.filter(self, !((!has(self.isolation) || self.isolation !=
      ''pod'') && !has(self.image) || !has(self.runOn) && !has(self.gang)))[0].name + ": runOn and gang use the
      pool''s workers, so they cannot have isolation: pod or an image"'
    message: 'runOn and gang use the pool''s workers, so they cannot have isolation: pod or an image'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tasks.towline.dev
spec:
  policyName: tasks.towline.dev
  validationActions:
  - Deny
