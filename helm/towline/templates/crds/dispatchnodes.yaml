{{- if .Values.crds.install }}
# Generated from sdk/towline/resources by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dispatchnodes.towline.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: towline.dev
  scope: Namespaced
  names:
    kind: Node
    plural: dispatchnodes
    singular: dispatchnode
    shortNames:
    - dnode
    categories:
    - towline
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Dispatch
      type: string
      jsonPath: .spec.dispatch
    - name: Task
      type: string
      jsonPath: .spec.task
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Worker
      type: string
      jsonPath: .status.worker
    - name: Attempt
      type: integer
      jsonPath: .status.attempt
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Host
      type: string
      jsonPath: .status.host
      priority: 1
    - name: Error
      type: string
      jsonPath: .status.error.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: One task of a Dispatch, and the durable record of its outcome.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which task this is. Only `cancel`, `priority` and `decision` can be edited.
            properties:
              dispatch:
                description: The name of its Dispatch.
                maxLength: 253
                minLength: 1
                type: string
              task:
                description: The name of the task.
                maxLength: 253
                minLength: 1
                type: string
              nodeId:
                minimum: 0
                type: integer
                description: The task's position in the Dispatch. The operator sets it.
              definition:
                description: What to run, in a Node that a user adds to an `open` Dispatch.
                properties:
                  call:
                    maxLength: 512
                    minLength: 1
                    type: string
                    description: A function in `spec.source` or `spec.functions`, or `module:function`.
                  args:
                    description: Positional arguments for `call`. References may stand at any depth.
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    maxItems: 100000
                    type: array
                    x-kubernetes-list-type: atomic
                  kwargs:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    description: Keyword arguments for `call`. References may stand at any depth.
                    type: object
                    x-kubernetes-map-type: atomic
                  keywordOrder:
                    items:
                      type: string
                    maxItems: 100000
                    type: array
                    description: The names in `kwargs`, in the order in which to pass them. The API server sorts
                      the keys of a map.
                    x-kubernetes-list-type: atomic
                  command:
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    maxItems: 4096
                    minItems: 1
                    type: array
                    description: An argv list, run with no shell. Its result is its standard output, less one final
                      newline.
                    x-kubernetes-list-type: atomic
                  env:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    description: 'Environment variables: strings or references. Any other value becomes JSON.'
                    maxProperties: 256
                    type: object
                    x-kubernetes-map-type: atomic
                  retries:
                    description: When a task runs again. Faults of the task and faults of the cluster have separate
                      budgets.
                    properties:
                      onError:
                        description: Retries after an exception, a crash, a timeout or running out of memory.
                        maximum: 1000
                        minimum: 0
                        type: integer
                      onLoss:
                        description: Retries after a lost or evicted worker. With 0 the task runs at most once.
                        maximum: 1000
                        minimum: 0
                        type: integer
                      backoff:
                        description: The wait before the first retry after an error. It doubles each time.
                        minimum: 0
                        pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                        x-kubernetes-int-or-string: true
                      maxBackoff:
                        description: The longest wait before a retry.
                        minimum: 0
                        pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                        x-kubernetes-int-or-string: true
                    type: object
                  timeout:
                    minimum: 0
                    pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                    x-kubernetes-int-or-string: true
                    description: The time limit for one attempt of one item, from its start.
                  executor:
                    description: The executor that runs a task.
                    properties:
                      use:
                        description: A name registered under the `towline.executors` entry point, or `module:Class`.
                        maxLength: 253
                        minLength: 1
                        type: string
                      options:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        description: Keyword arguments for its constructor.
                        type: object
                        x-kubernetes-map-type: atomic
                    required:
                    - use
                    type: object
                  pool:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The WorkerPool to run on. Unset, the namespace's `default` pool.
                  resources:
                    description: What is reserved on the worker for each item while it runs.
                    properties:
                      cpu:
                        description: Cores, such as 2 or 500m.
                        x-kubernetes-preserve-unknown-fields: true
                      memory:
                        description: Bytes, such as 4Gi.
                        x-kubernetes-preserve-unknown-fields: true
                      gpu:
                        description: Whole GPUs. The task sees only its own.
                        maximum: 64
                        minimum: 0
                        type: integer
                      custom:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: Named resources, from the pool's `capacity` or its container's limits.
                        maxProperties: 16
                        type: object
                        x-kubernetes-map-type: atomic
                      memoryGrowth:
                        description: Retries with more memory after running out of it. They spend no retry budget.
                        properties:
                          factor:
                            description: What the memory is multiplied by each time.
                            exclusiveMinimum: true
                            maximum: 16
                            type: number
                            minimum: 1
                          max:
                            description: The most memory to ask for.
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - max
                        type: object
                    type: object
                  placement:
                    description: Where a task may run.
                    properties:
                      required:
                        description: The task runs nowhere else.
                        properties:
                          workers:
                            description: One of these workers.
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          hosts:
                            description: A worker on one of these hosts.
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          labels:
                            additionalProperties:
                              maxLength: 63
                              type: string
                            description: A worker whose pod or host has all these labels.
                            maxProperties: 32
                            type: object
                            x-kubernetes-map-type: atomic
                          withTasks:
                            description: Where these tasks run or ran.
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          awayFromTasks:
                            description: Not where these tasks run or ran.
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          scope:
                            description: What "where" means for `withTasks` and `awayFromTasks`.
                            enum:
                            - worker
                            - host
                            type: string
                        type: object
                      preferred:
                        description: The task runs there if a slot is free there, and does not wait for one.
                        properties:
                          workers:
                            description: One of these workers.
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          hosts:
                            description: A worker on one of these hosts.
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          labels:
                            additionalProperties:
                              maxLength: 63
                              type: string
                            description: A worker whose pod or host has all these labels.
                            maxProperties: 32
                            type: object
                            x-kubernetes-map-type: atomic
                          withTasks:
                            description: Where these tasks run or ran.
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          awayFromTasks:
                            description: Not where these tasks run or ran.
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          scope:
                            description: What "where" means for `withTasks` and `awayFromTasks`.
                            enum:
                            - worker
                            - host
                            type: string
                        type: object
                    type: object
                  isolation:
                    enum:
                    - shared
                    - process
                    - pod
                    type: string
                    description: A reused process (the default), a fresh one (the default with a GPU), or a pod
                      of its own.
                  image:
                    maxLength: 512
                    pattern: ^[!-~]+$
                    type: string
                    description: An image to run in, in a pod of its own from the pool's template. A command needs
                      no Python there.
                  priority:
                    description: Among the ready tasks of a Dispatch, higher runs first.
                    maximum: 1000000
                    minimum: -1000000
                    type: integer
                  expectedDuration:
                    minimum: 0
                    pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                    x-kubernetes-int-or-string: true
                    description: A hint for ordering and scaling, until durations are measured.
                  stealable:
                    description: If false, the task stays on the worker that it was assigned to.
                    type: boolean
                  cache:
                    description: Reuse the result of the same code, image and inputs from any Dispatch in the namespace.
                    type: boolean
                  cacheTtl:
                    description: How long a cached result is reused.
                    minimum: 0
                    pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                    x-kubernetes-int-or-string: true
                  inputs:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    description: 'Files and directories to stage, by path: `{$from: task, file: NAME}`, `file:PATH`
                      or a URL.'
                    maxProperties: 10000
                    type: object
                    x-kubernetes-map-type: atomic
                  keepWorkdir:
                    description: Whether the working directory of a failed attempt is saved, for `towline download`.
                    enum:
                    - never
                    - onFailure
                    type: string
                  ifSkipped:
                    description: Whether it runs when a task that it depends on was skipped. A task with `runIf`
                      ignores this.
                    enum:
                    - run
                    - skip
                    type: string
                  parse:
                    enum:
                    - json
                    - lines
                    type: string
                    description: How to decode a command's standard output.
                  dependsOn:
                    description: Tasks or groups that come first. Every `$from` is a dependency too.
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 100000
                    type: array
                    x-kubernetes-list-type: atomic
                  group:
                    maxLength: 253
                    minLength: 1
                    type: string
                    description: A name by which other tasks can depend on this one together with the others of
                      its group.
                  when:
                    description: 'A reference to a boolean, or a condition such as `{gt: [A, B]}`. If false, it
                      is Skipped and null.'
                    x-kubernetes-preserve-unknown-fields: true
                  runIf:
                    description: How its parents must have ended. With `failed` or `always` and no parents, it follows
                      all tasks.
                    enum:
                    - succeeded
                    - failed
                    - always
                    type: string
                  forEach:
                    description: 'A list, a reference to one, `{range: N}`, `{$each: task}`, `zip`, `product`, or
                      `{open: true}`.


                      The result is the list of the results.'
                    x-kubernetes-preserve-unknown-fields: true
                  toleratedFailures:
                    description: How many items may fail, or what share of them, such as "5%". They yield null.
                    minimum: 0
                    pattern: ^(100|[0-9]{1,2}(\.[0-9]+)?)%$
                    x-kubernetes-int-or-string: true
                  localFiles:
                    additionalProperties:
                      type: string
                    type: object
                    description: The uploads that references in `inputs` may name, by `file:` URL. The command line
                      sets it.
                    x-kubernetes-map-type: atomic
                  outputs:
                    additionalProperties:
                      maxLength: 1024
                      type: string
                    description: Files and directories that the task must leave in its working directory, by name.
                      Globs too.
                    maxProperties: 64
                    type: object
                    x-kubernetes-map-type: atomic
                  publish:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    description: A URL for each of these outputs, to which it is copied before the task counts as
                      done.
                    maxProperties: 64
                    type: object
                    x-kubernetes-map-type: atomic
                  stdout:
                    maxLength: 1024
                    type: string
                    description: A file in the working directory for a command's standard output. The result is
                      then null.
                  service:
                    description: Makes a task a server, in a pod of its own. Its result, "HOST:PORT", is there once
                      it is ready.
                    properties:
                      port:
                        maximum: 65535
                        minimum: 1
                        type: integer
                        description: The port that it listens on. Unset, a free one, given in `task_metadata` and
                          TOWLINE_SERVICE_PORT.
                      readiness:
                        description: How to tell that a service is ready. With neither field, it is when its port
                          takes a connection.
                        properties:
                          httpPath:
                            maxLength: 2048
                            pattern: ^/
                            type: string
                            description: A GET of this path answers with a status below 400.
                          command:
                            items:
                              type: string
                            maxItems: 256
                            minItems: 1
                            type: array
                            description: This command exits with status 0.
                            x-kubernetes-list-type: atomic
                          timeout:
                            description: How long it may take to become ready.
                            minimum: 0
                            pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                            x-kubernetes-int-or-string: true
                        type: object
                      until:
                        description: 'Whose end stops it: that of the tasks that depend on it, or that of all tasks.'
                        enum:
                        - dependents
                        - dispatch
                        type: string
                    type: object
                  version:
                    maxLength: 128
                    type: string
                    description: Names the task's code, for `cache` and `towline retry`. Unset, it is derived from
                      the code.
                  runOn:
                    enum:
                    - everyWorker
                    - everyHost
                    type: string
                    description: Run once on each worker or host of the pool. The result is the list of the results.
                  gang:
                    description: Copies of a task that start together or not at all. The result is the list of their
                      results.
                    properties:
                      size:
                        description: How many copies.
                        maximum: 1000
                        minimum: 1
                        type: integer
                      spread:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: No two copies share a `worker`, a `host`, or a value of this label. Unset,
                          they may share anything.
                    required:
                    - size
                    type: object
                  sleep:
                    minimum: 0
                    pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                    x-kubernetes-int-or-string: true
                    description: 'In place of `call` or `command`: wait this long, holding no worker. The result
                      is null.'
                  approval:
                    description: 'In place of `call` or `command`: wait for a person, on no worker. The result is
                      {by, at, value}.'
                    properties:
                      message:
                        description: 'What the approver is asked: text, a reference, or a `$concat` of those.'
                        x-kubernetes-preserve-unknown-fields: true
                      approvers:
                        description: The users and groups who may decide. If empty, anyone who may patch the task's
                          Node.
                        items:
                          maxLength: 253
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                        x-kubernetes-list-type: atomic
                    type: object
                  throttle:
                    description: Bounds the attempts of this task's items or, with a `key`, of all tasks that name
                      it.
                    properties:
                      key:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: Shared by the whole namespace. The strictest figures of its unfinished tasks
                          hold.
                      concurrency:
                        maximum: 100000
                        minimum: 1
                        type: integer
                        description: The most attempts that run at once.
                      rate:
                        maxLength: 16
                        pattern: ^([1-9][0-9]{0,5})/([smhd])$
                        type: string
                        description: The most attempts that start in any second, minute, hour or day, such as 10/s
                          or 100/m.
                    type: object
                  template:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: 'In place of `call` or `command`: run this DispatchTemplate as a child, with `kwargs`
                      as parameters.'
                type: object
                x-kubernetes-validations:
                - rule: has(dyn(self).sleep) || has(self.approval) || has(self.template) || (has(self.call) != has(dyn(self).command))
                  message: exactly one of call and command must be set
                - rule: '!has(dyn(self).command) || (!has(dyn(self).args) || size(dyn(self).args) == 0) && (!has(dyn(self).kwargs)
                    || size(dyn(self).kwargs) == 0)'
                  message: args and kwargs go with call; put a command's arguments in command
                - rule: '!has(dyn(self).sleep) || !has(self.call) && !has(dyn(self).command) && !has(dyn(self).forEach)
                    && !has(self.runOn) && !has(self.gang) && !has(self.service)'
                  message: sleep cannot have call, command, forEach, runOn, gang or service
                - rule: '!has(dyn(self).approval) || !has(self.call) && !has(dyn(self).command) && !has(dyn(self).forEach)
                    && !has(self.runOn) && !has(self.gang) && !has(self.service)'
                  message: approval cannot have call, command, forEach, runOn, gang or service
                - rule: '!has(dyn(self).sleep) || !has(self.approval)'
                  message: at most one of sleep and approval may be set
                - rule: '!has(self.throttle) || !has(self.gang) && !has(self.runOn) && !has(self.service) && !has(dyn(self).sleep)
                    && !has(self.approval)'
                  message: throttle cannot go with gang, runOn, service, sleep or approval
                - rule: '!has(self.throttle) || has(self.throttle.concurrency) || has(self.throttle.rate)'
                  message: a throttle needs concurrency or rate
                - rule: '!has(self.template) || !has(self.call) && !has(dyn(self).command) && !has(dyn(self).sleep)
                    && !has(self.approval)'
                  message: template cannot have call, command, sleep or approval
                - rule: '!has(self.parse) || has(dyn(self).command)'
                  message: parse goes with command
                - rule: '!has(self.stdout) || has(dyn(self).command) && !has(self.parse)'
                  message: stdout goes with command, and not with parse
                - rule: '!has(self.service) || !has(dyn(self).forEach) && !has(self.runOn) && !has(self.gang) &&
                    !has(self.group)'
                  message: a service cannot have forEach, runOn, gang or group
                - rule: 'has(dyn(self).forEach) ? !has(self.runOn) && !has(self.gang) : !has(self.runOn) || !has(self.gang)'
                  message: at most one of forEach, runOn and gang may be set
                - rule: (!has(self.isolation) || self.isolation != 'pod') && !has(self.image) || !has(self.runOn)
                    && !has(self.gang)
                  message: 'runOn and gang use the pool''s workers, so they cannot have isolation: pod or an image'
              cancel:
                description: Set it to stop this task.
                type: boolean
              priority:
                maximum: 1000000
                minimum: -1000000
                type: integer
                description: Set it to replace the task's priority.
              decision:
                description: The answer to an approval. It can be set once, while the task waits.
                properties:
                  approved:
                    description: True lets the run go on, and false fails the task.
                    type: boolean
                  by:
                    description: Your user name, as `kubectl auth whoami` prints it. The API server refuses any
                      other.
                    maxLength: 253
                    minLength: 1
                    type: string
                  value:
                    description: Any JSON of up to 2 KiB, which becomes `value` in the task's result.
                    x-kubernetes-preserve-unknown-fields: true
                  reason:
                    maxLength: 1024
                    type: string
                    description: Why it is rejected.
                required:
                - approved
                - by
                type: object
            required:
            - dispatch
            - task
            type: object
            x-kubernetes-validations:
            - rule: 'has(dyn(self).dispatch) ? has(dyn(oldSelf).dispatch) && [dyn(self).dispatch] == [dyn(oldSelf).dispatch]
                : !has(dyn(oldSelf).dispatch)'
              message: dispatch cannot change once the Node is applied; create a new Node
              fieldPath: .dispatch
            - rule: 'has(dyn(self).task) ? has(dyn(oldSelf).task) && [dyn(self).task] == [dyn(oldSelf).task] : !has(dyn(oldSelf).task)'
              message: task cannot change once the Node is applied; create a new Node
              fieldPath: .task
            - rule: 'has(dyn(self).definition) ? has(dyn(oldSelf).definition) && [dyn(self).definition] == [dyn(oldSelf).definition]
                : !has(dyn(oldSelf).definition)'
              message: definition cannot change once the Node is applied; create a new Node
              fieldPath: .definition
            - rule: '!has(oldSelf.nodeId) || has(self.nodeId) && self.nodeId == oldSelf.nodeId'
              message: nodeId cannot change
            - rule: '!has(oldSelf.cancel) || !oldSelf.cancel || has(self.cancel) && self.cancel'
              message: cancel cannot be unset
            x-kubernetes-map-type: atomic
          status:
            description: The task's progress and outcome. A terminal phase is final.
            properties:
              phase:
                enum:
                - Waiting
                - Pending
                - Running
                - Succeeded
                - Failed
                - Skipped
                - Cancelled
                type: string
                description: Waiting (on parents), Pending (runnable), Running, Succeeded, Failed, Skipped or Cancelled.
              attempt:
                description: The number of the present attempt, from 1.
                type: integer
              assignment:
                type: string
                description: The id of its assignment to a worker.
              worker:
                type: string
                description: The worker that it is assigned to, or ran on.
              host:
                type: string
                description: That worker's host.
              queuedAt:
                format: date-time
                type: string
                description: When it became runnable. An item has it only if that was later than its task did.
              startedAt:
                format: date-time
                type: string
                description: When the present attempt started.
              finishedAt:
                format: date-time
                type: string
                description: When the last attempt ended.
              result:
                type: string
                description: The result as JSON text, in which `$pickle` and `$stored` stand for other and larger
                  values.
              parts:
                additionalProperties:
                  type: string
                type: object
                description: Parts of the result that the operator needs, by path.
                x-kubernetes-map-type: atomic
              files:
                additionalProperties:
                  type: string
                type: object
                description: Its outputs in the store, by name.
                x-kubernetes-map-type: atomic
              child:
                description: The workflow that a task returned. Its result becomes the task's.
                properties:
                  name:
                    description: The name of the Dispatch that runs it.
                    type: string
                  spec:
                    description: Its spec, as an encoded value.
                    type: string
                  assignment:
                    type: string
                    description: The assignment of the attempt that returned it.
                required:
                - name
                - spec
                type: object
              key:
                type: string
                description: A digest of its code and inputs. An outcome is reused only under the same one.
              versions:
                maxLength: 32
                type: string
                description: 'Set if it used URLs: a digest of the versions of the objects that it read.'
              reusedFrom:
                type: string
                description: The Dispatch that ran it, if this one reused the outcome.
              error:
                description: Why the last attempt failed.
                properties:
                  reason:
                    description: The kind of failure, such as Exception, Timeout, OutOfMemory or WorkerLost.
                    maxLength: 64
                    type: string
                  message:
                    description: What went wrong.
                    maxLength: 1024
                    type: string
                  task:
                    maxLength: 253
                    minLength: 1
                    type: string
                    description: The task that failed.
                  index:
                    type: integer
                    description: The item that failed.
                  item:
                    maxLength: 200
                    type: string
                    description: That item's value, as Python prints it. Unset if its process died.
                  traceback:
                    maxLength: 4096
                    type: string
                    description: The end of the traceback or, after a command or a crash, of the output.
                  exception:
                    maxLength: 4096
                    type: string
                    description: The exception as an encoded value, for the SDK to raise again.
                  workdir:
                    maxLength: 4096
                    type: string
                    description: 'The attempt''s working directory in the store, if the task has `keepWorkdir: onFailure`.'
                required:
                - reason
                - message
                type: object
              errors:
                type: integer
                description: How much of `retries.onError` is spent.
              losses:
                type: integer
                description: How much of `retries.onLoss` is spent.
              retryAt:
                format: date-time
                type: string
                description: When the next attempt may start.
              memory:
                x-kubernetes-preserve-unknown-fields: true
                description: The memory that the task has grown to.
              alone:
                type: boolean
                description: Whether it gets a worker to itself, after memory ran out on a shared one.
              teardown:
                description: An attempt that was lost with its worker, and whose executor is still to be torn down.
                properties:
                  assignment:
                    description: Its assignment id.
                    type: string
                  attempt:
                    description: Its number.
                    type: integer
                  worker:
                    description: The worker that was lost.
                    type: string
                  host:
                    type: string
                    description: That worker's host.
                required:
                - assignment
                - attempt
                - worker
                type: object
              stages:
                description: The seconds that an attempt spent on other things than running. Less than a millisecond
                  is left out.
                properties:
                  fetch:
                    type: number
                    description: 'First: starting a process, and loading code and inputs.'
                  setup:
                    type: number
                    description: Then, the executor's setup.
                  teardown:
                    type: number
                    description: After the run, the executor's teardown.
                  store:
                    type: number
                    description: 'Last: putting its result, files and output in the store.'
                type: object
              usage:
                description: What an attempt used, with the processes that it started. Left out if it succeeded
                  within 5 ms.
                properties:
                  cpuSeconds:
                    description: Its CPU time. For a task with items, the sum over their last attempts.
                    type: number
                  peakMemory:
                    type: integer
                    description: The most bytes that were resident at once. For a task with items, the most of any
                      item.
                required:
                - cpuSeconds
                type: object
              arrival:
                description: How a worker came to be there. The first outcome that it gives a Dispatch carries this.
                properties:
                  requestedAt:
                    description: When the operator asked for it.
                    format: date-time
                    type: string
                  readyAt:
                    description: When it could first take a task.
                    format: date-time
                    type: string
                  slots:
                    description: How many tasks it runs at once.
                    type: integer
                required:
                - requestedAt
                - readyAt
                - slots
                type: object
              history:
                items:
                  description: An attempt that failed or was lost, and was followed by another.
                  properties:
                    attempt:
                      description: Its number.
                      type: integer
                    worker:
                      type: string
                      description: The worker that it ran on.
                    startedAt:
                      format: date-time
                      type: string
                      description: When it started, if that is known.
                    finishedAt:
                      description: When it ended.
                      format: date-time
                      type: string
                    reason:
                      description: The kind of failure.
                      maxLength: 64
                      type: string
                    message:
                      description: What went wrong.
                      maxLength: 1024
                      type: string
                    usage:
                      description: What an attempt used, with the processes that it started. Left out if it succeeded
                        within 5 ms.
                      properties:
                        cpuSeconds:
                          description: Its CPU time. For a task with items, the sum over their last attempts.
                          type: number
                        peakMemory:
                          type: integer
                          description: The most bytes that were resident at once. For a task with items, the most
                            of any item.
                      required:
                      - cpuSeconds
                      type: object
                  required:
                  - attempt
                  - finishedAt
                  - reason
                  - message
                  type: object
                maxItems: 10
                type: array
                description: The latest attempts before the present one, oldest first.
                x-kubernetes-list-type: atomic
              steal:
                description: A move from one worker's queue to another worker.
                properties:
                  at:
                    description: When the holder gave the task up.
                    format: date-time
                    type: string
                  from:
                    description: The worker that held it.
                    type: string
                  to:
                    description: The worker that took it.
                    type: string
                  reason:
                    description: Why it moved.
                    maxLength: 1024
                    type: string
                  index:
                    type: integer
                    description: The item that moved.
                required:
                - at
                - from
                - to
                - reason
                type: object
              message:
                maxLength: 1024
                type: string
                description: Why it is in this phase.
              approval:
                description: What an approval asks, and whom. It is there from the moment at which the task starts
                  to wait.
                properties:
                  message:
                    maxLength: 1024
                    type: string
                    description: What the approver is asked.
                  approvers:
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                    description: The users and groups who may decide.
                    x-kubernetes-list-type: atomic
                  expiresAt:
                    format: date-time
                    type: string
                    description: When the task fails, unless someone has decided.
                type: object
              items:
                description: The items of a forEach, a gang or a `runOn` task.
                properties:
                  total:
                    description: How many there are.
                    type: integer
                  succeeded:
                    description: How many succeeded.
                    type: integer
                  failed:
                    description: How many failed.
                    type: integer
                  skipped:
                    description: How many were left out, because the item that they follow through `$each` did not
                      succeed.
                    type: integer
                  reused:
                    type: integer
                    description: Of those that succeeded, how many took their outcome from the cache or an earlier
                      Dispatch.
                  followed:
                    type: boolean
                    description: Whether another task follows them through `$each`.
                  segment:
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                    description: The newest segment of their records in the store.
                  open:
                    type: boolean
                    description: Whether a client adds them while the run lasts. Those that it cancels count as
                      skipped.
                  batch:
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                    description: If so, the newest batch of them in the store.
                  oldest:
                    type: integer
                    description: If so, the first that has not ended.
                  members:
                    items:
                      type: string
                    type: array
                    description: For `runOn`, the worker or host of each rank.
                    x-kubernetes-list-type: atomic
                required:
                - total
                type: object
              reuse:
                items:
                  maxLength: 1024
                  type: string
                maxItems: 8
                type: array
                description: Why it, or its items, did or did not take an outcome from the cache or from the run
                  that is retried.
                x-kubernetes-list-type: atomic
              steals:
                items:
                  description: A move from one worker's queue to another worker.
                  properties:
                    at:
                      description: When the holder gave the task up.
                      format: date-time
                      type: string
                    from:
                      description: The worker that held it.
                      type: string
                    to:
                      description: The worker that took it.
                      type: string
                    reason:
                      description: Why it moved.
                      maxLength: 1024
                      type: string
                    index:
                      type: integer
                      description: The item that moved.
                  required:
                  - at
                  - from
                  - to
                  - reason
                  type: object
                maxItems: 5
                type: array
                description: Its latest moves between workers.
                x-kubernetes-list-type: atomic
              story:
                items:
                  description: One thing that happened to a task.
                  properties:
                    at:
                      description: When.
                      format: date-time
                      type: string
                    event:
                      description: What, such as Queued, Assigned, StealAsked, StealConfirmed, StealRefused or Started.
                      type: string
                    detail:
                      maxLength: 1024
                      type: string
                      description: Where or why.
                    index:
                      type: integer
                      description: The item that it happened to.
                  required:
                  - at
                  - event
                  type: object
                maxItems: 20
                type: array
                description: 'The latest things that happened to it. Left out if it simply succeeded: its times
                  then tell it all.'
                x-kubernetes-list-type: atomic
              assignedAt:
                format: date-time
                type: string
                description: When it was given to its worker, if it has no story.
              conditions:
                items:
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, in a sentence.
                      maxLength: 1024
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                maxItems: 8
                type: array
                description: '`Finished` and `Succeeded`, once the phase is terminal.'
                x-kubernetes-list-type: atomic
              epoch:
                description: The term of the operator that wrote this. An earlier operator gives way to a later
                  one.
                type: integer
            required:
            - phase
            type: object
            x-kubernetes-validations:
            - rule: '!has(oldSelf.phase) || !(oldSelf.phase in [''Succeeded'', ''Failed'', ''Skipped'', ''Cancelled''])
                || self == oldSelf'
              message: a terminal status is final
            x-kubernetes-map-type: atomic
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - rule: '!has(oldSelf.status) || has(self.status)'
          message: the status cannot be removed
{{- end }}
