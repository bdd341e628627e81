{{- if .Values.crds.install }}
# Generated from sdk/towline/resources by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dispatches.towline.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: towline.dev
  scope: Namespaced
  names:
    kind: Dispatch
    plural: dispatches
    singular: dispatch
    shortNames:
    - dp
    categories:
    - towline
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Progress
      type: string
      jsonPath: .status.progress
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
    - name: Result
      type: string
      jsonPath: .status.result
      priority: 1
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: One run of a graph of tasks.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The graph to run. Only `cancel` and `parallelism` can change once it is applied.
            properties:
              parameters:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
                description: Values for `$param` references.
                maxProperties: 1024
                type: object
                x-kubernetes-map-type: atomic
              source:
                maxLength: 524288
                type: string
                description: A Python module whose functions tasks can call.
              bundle:
                description: A zip archive of modules and packages that tasks can import. The SDK makes it.
                properties:
                  digest:
                    description: Their SHA-256.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  data:
                    maxLength: 699054
                    type: string
                    description: The bytes in base64. Unset, they are in the store and listed in `spec.uploads`.
                required:
                - digest
                type: object
              functions:
                additionalProperties:
                  type: string
                description: Pickled functions that tasks can call, as encoded values. The SDK makes them.
                maxProperties: 10000
                type: object
                x-kubernetes-map-type: atomic
              tasks:
                description: The steps of the graph.
                items:
                  description: One step of the graph.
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
                    command:
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                      maxItems: 4096
                      minItems: 1
                      type: array
                      description: An argv list, run with no shell. Its result is its standard output, less one
                        final newline.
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
                    name:
                      description: Any text, unique in the Dispatch.
                      maxLength: 253
                      minLength: 1
                      type: string
                    parse:
                      enum:
                      - json
                      - lines
                      type: string
                      description: How to decode a command's standard output.
                    dependsOn:
                      description: Tasks that must succeed first. Every `$from` is a dependency too.
                      items:
                        maxLength: 253
                        minLength: 1
                        type: string
                      maxItems: 100000
                      type: array
                      x-kubernetes-list-type: atomic
                    forEach:
                      description: 'A list, a reference to one, or `{range: N}`. The result is the list of the items''
                        results.'
                      x-kubernetes-preserve-unknown-fields: true
                    runOn:
                      enum:
                      - everyWorker
                      - everyHost
                      type: string
                      description: Run once on each worker or host of the pool. The result is the list of the results.
                    gang:
                      description: Copies of a task that start together or not at all. The result is the list of
                        their results.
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
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - rule: has(self.call) != has(dyn(self).command)
                    message: exactly one of call and command must be set
                  - rule: '!has(dyn(self).command) || (!has(dyn(self).args) || size(dyn(self).args) == 0) && (!has(dyn(self).kwargs)
                      || size(dyn(self).kwargs) == 0)'
                    message: args and kwargs go with call; put a command's arguments in command
                  - rule: '!has(self.parse) || has(dyn(self).command)'
                    message: parse goes with command
                  - rule: 'has(dyn(self).forEach) ? !has(self.runOn) && !has(self.gang) : !has(self.runOn) || !has(self.gang)'
                    message: at most one of forEach, runOn and gang may be set
                  - rule: '!has(self.isolation) || self.isolation != ''pod'' || !has(self.runOn) && !has(self.gang)'
                    message: 'runOn and gang use the pool''s workers, so they cannot have isolation: pod'
                maxItems: 10000
                type: array
                x-kubernetes-list-type: atomic
              packedTasks:
                description: In place of `tasks`, the same list as gzipped JSON. The SDK and the command line pack
                  large graphs.
                properties:
                  digest:
                    description: Their SHA-256.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  data:
                    maxLength: 699054
                    type: string
                    description: The bytes in base64. Unset, they are in the store and listed in `spec.uploads`.
                required:
                - digest
                type: object
              uploads:
                description: Objects that the submitter puts in the store. The Dispatch is Pending until they arrive.
                items:
                  maxLength: 64
                  pattern: ^[0-9a-f]{64}$
                  type: string
                maxItems: 10000
                type: array
                x-kubernetes-list-type: atomic
              defaults:
                description: Task fields for all tasks. Maps merge by key.
                properties:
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
                type: object
              setup:
                description: Steps that prepare each worker before it runs a task of this Dispatch.
                items:
                  description: Something that prepares a worker before it takes tasks.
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
                    command:
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                      maxItems: 4096
                      minItems: 1
                      type: array
                      description: An argv list, run with no shell. Its result is its standard output, less one
                        final newline.
                      x-kubernetes-list-type: atomic
                    per:
                      description: How often it runs. Only a `process` step can change what tasks find in their
                        process.
                      enum:
                      - process
                      - worker
                      - host
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - rule: has(self.call) != has(dyn(self).command)
                    message: exactly one of call and command must be set
                  - rule: '!has(dyn(self).command) || (!has(dyn(self).args) || size(dyn(self).args) == 0) && (!has(dyn(self).kwargs)
                      || size(dyn(self).kwargs) == 0)'
                    message: args and kwargs go with call; put a command's arguments in command
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              result:
                description: The result, with references at any depth. Unset, the result of the only leaf task,
                  else null.
                x-kubernetes-preserve-unknown-fields: true
              parallelism:
                minimum: 1
                type: integer
                description: The most tasks and items that run at once.
              cancel:
                description: Set it to stop the run. It cannot be unset.
                type: boolean
            type: object
            x-kubernetes-validations:
            - rule: (has(self.tasks) && size(self.tasks) > 0) != has(self.packedTasks)
              message: a Dispatch needs at least one task, in either tasks or packedTasks
            - rule: '!has(oldSelf.cancel) || !oldSelf.cancel || has(self.cancel) && self.cancel'
              message: cancel cannot be unset
            - rule: 'has(dyn(self).parameters) ? has(dyn(oldSelf).parameters) && [dyn(self).parameters] == [dyn(oldSelf).parameters]
                : !has(dyn(oldSelf).parameters)'
              message: parameters cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .parameters
            - rule: 'has(dyn(self).source) ? has(dyn(oldSelf).source) && [dyn(self).source] == [dyn(oldSelf).source]
                : !has(dyn(oldSelf).source)'
              message: source cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .source
            - rule: 'has(dyn(self).bundle) ? has(dyn(oldSelf).bundle) && [dyn(self).bundle] == [dyn(oldSelf).bundle]
                : !has(dyn(oldSelf).bundle)'
              message: bundle cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .bundle
            - rule: 'has(dyn(self).functions) ? has(dyn(oldSelf).functions) && [dyn(self).functions] == [dyn(oldSelf).functions]
                : !has(dyn(oldSelf).functions)'
              message: functions cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .functions
            - rule: 'has(dyn(self).tasks) ? has(dyn(oldSelf).tasks) && [dyn(self).tasks] == [dyn(oldSelf).tasks]
                : !has(dyn(oldSelf).tasks)'
              message: tasks cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .tasks
            - rule: 'has(dyn(self).packedTasks) ? has(dyn(oldSelf).packedTasks) && [dyn(self).packedTasks] == [dyn(oldSelf).packedTasks]
                : !has(dyn(oldSelf).packedTasks)'
              message: packedTasks cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .packedTasks
            - rule: 'has(dyn(self).uploads) ? has(dyn(oldSelf).uploads) && [dyn(self).uploads] == [dyn(oldSelf).uploads]
                : !has(dyn(oldSelf).uploads)'
              message: uploads cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .uploads
            - rule: 'has(dyn(self).defaults) ? has(dyn(oldSelf).defaults) && [dyn(self).defaults] == [dyn(oldSelf).defaults]
                : !has(dyn(oldSelf).defaults)'
              message: defaults cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .defaults
            - rule: 'has(dyn(self).setup) ? has(dyn(oldSelf).setup) && [dyn(self).setup] == [dyn(oldSelf).setup]
                : !has(dyn(oldSelf).setup)'
              message: setup cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .setup
            - rule: 'has(dyn(self).result) ? has(dyn(oldSelf).result) && [dyn(self).result] == [dyn(oldSelf).result]
                : !has(dyn(oldSelf).result)'
              message: result cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .result
          status:
            description: The run's progress and outcome. Its size does not depend on the graph.
            properties:
              phase:
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                - Cancelled
                type: string
                description: Pending, Running, Succeeded, Failed or Cancelled.
              message:
                maxLength: 1024
                type: string
                description: Why it failed, or what holds it up.
              progress:
                type: string
                description: Finished tasks out of all, such as 3/10.
              tasks:
                description: How many tasks are in each phase.
                properties:
                  total:
                    description: All tasks.
                    type: integer
                  waiting:
                    description: Tasks that wait on their parents.
                    type: integer
                  pending:
                    description: Tasks that wait for a slot.
                    type: integer
                  running:
                    description: Tasks that run.
                    type: integer
                  succeeded:
                    description: Tasks that succeeded.
                    type: integer
                  failed:
                    description: Tasks that failed.
                    type: integer
                  skipped:
                    description: Tasks that were skipped.
                    type: integer
                  cancelled:
                    description: Tasks that were cancelled.
                    type: integer
                type: object
              items:
                description: The items of all tasks that have become runnable.
                properties:
                  total:
                    description: All of them.
                    type: integer
                  finished:
                    description: Those that have ended.
                    type: integer
                type: object
              startedAt:
                format: date-time
                type: string
                description: When the operator took it up.
              finishedAt:
                format: date-time
                type: string
                description: When it ended.
              result:
                type: string
                description: The result as JSON text, in which `$pickle` and `$stored` stand for other and larger
                  values.
              error:
                description: The first failure.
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
                  traceback:
                    maxLength: 4096
                    type: string
                    description: The end of the traceback or, after a command or a crash, of the output.
                  exception:
                    maxLength: 4096
                    type: string
                    description: The exception as an encoded value, for the SDK to raise again.
                required:
                - reason
                - message
                type: object
              traceId:
                type: string
                description: The id of its OpenTelemetry trace.
              counters:
                maxLength: 64
                pattern: ^[0-9a-f]{64}$
                type: string
                description: The object in the store that holds its counters.
              access:
                description: How a client reaches the logs and stored values of this Dispatch.
                properties:
                  url:
                    description: A path on the API server that leads to the operator; for a local run, a loopback
                      URL.
                    type: string
                  key:
                    description: Opens this Dispatch's data alone. The right to read the Dispatch is the right to
                      read its data.
                    type: string
                required:
                - url
                - key
                type: object
              conditions:
                description: '`Finished` and `Succeeded`, for `kubectl wait`.'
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
                x-kubernetes-list-type: atomic
            type: object
            x-kubernetes-validations:
            - rule: '!has(oldSelf.phase) || !(oldSelf.phase in [''Succeeded'', ''Failed'', ''Cancelled'']) || self
                == oldSelf'
              message: a terminal status is final
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - rule: '!has(oldSelf.status) || has(self.status)'
          message: the status cannot be removed
{{- end }}
