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
            description: What to run. Only `cancel`, `suspend`, `open`, `parallelism`, `clientToken` and time limits
              change.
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
                  version:
                    description: The version of their format.
                    minimum: 1
                    type: integer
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
                      description: Reuse the result of the same code, image and inputs from any Dispatch in the
                        namespace.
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
                      description: How its parents must have ended. With `failed` or `always` and no parents, it
                        follows all tasks.
                      enum:
                      - succeeded
                      - failed
                      - always
                      type: string
                    forEach:
                      description: 'A list, a reference to one, `{range: N}`, `{$each: task}`, `zip`, `product`,
                        or `{open: true}`.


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
                      description: The uploads that references in `inputs` may name, by `file:` URL. The command
                        line sets it.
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
                      description: A URL for each of these outputs, to which it is copied before the task counts
                        as done.
                      maxProperties: 64
                      type: object
                      x-kubernetes-map-type: atomic
                    stdout:
                      maxLength: 1024
                      type: string
                      description: A file in the working directory for a command's standard output. The result is
                        then null.
                    service:
                      description: Makes a task a server, in a pod of its own. Its result, "HOST:PORT", is there
                        once it is ready.
                      properties:
                        port:
                          maximum: 65535
                          minimum: 1
                          type: integer
                          description: The port that it listens on. Unset, a free one, given in `task_metadata`
                            and TOWLINE_SERVICE_PORT.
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
                          description: 'Whose end stops it: that of the tasks that depend on it, or that of all
                            tasks.'
                          enum:
                          - dependents
                          - dispatch
                          type: string
                      type: object
                    version:
                      maxLength: 128
                      type: string
                      description: Names the task's code, for `cache` and `towline retry`. Unset, it is derived
                        from the code.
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
                    sleep:
                      minimum: 0
                      pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                      x-kubernetes-int-or-string: true
                      description: 'In place of `call` or `command`: wait this long, holding no worker. The result
                        is null.'
                    approval:
                      description: 'In place of `call` or `command`: wait for a person, on no worker. The result
                        is {by, at, value}.'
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
                      description: Bounds the attempts of this task's items or, with a `key`, of all tasks that
                        name it.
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
                          description: The most attempts that start in any second, minute, hour or day, such as
                            10/s or 100/m.
                      type: object
                    template:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                      description: 'In place of `call` or `command`: run this DispatchTemplate as a child, with
                        `kwargs` as parameters.'
                    name:
                      description: Any text, unique in the Dispatch.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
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
                  version:
                    description: The version of their format.
                    minimum: 1
                    type: integer
                required:
                - digest
                type: object
              uploads:
                description: Objects that the submitter puts in the store. A run is Pending until they arrive.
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
              failFast:
                description: Stop all other tasks when one fails. Tasks with `runIf` still run.
                type: boolean
              timeout:
                minimum: 0
                pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                x-kubernetes-int-or-string: true
                description: The time limit for the whole run, from its start.
              notify:
                description: Webhooks to tell of the run's end, and of its approvals.
                items:
                  description: A webhook to which a worker posts JSON. If that fails, the run's outcome stays as
                    it is.
                  properties:
                    'on':
                      description: 'When: the run has failed or succeeded, or a task has begun to wait for approval.'
                      items:
                        enum:
                        - failed
                        - succeeded
                        - approval
                        type: string
                      maxItems: 3
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    urlFrom:
                      description: 'Where a worker finds the webhook''s URL: `secret` and `key`, or else `env`.'
                      properties:
                        secret:
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                          description: A Secret that the pool's `secrets` lists.
                        key:
                          maxLength: 253
                          pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                          type: string
                          description: The key in that Secret. A local run reads the environment variable of this
                            name.
                        env:
                          maxLength: 253
                          pattern: ^[-._a-zA-Z0-9]+$
                          type: string
                          description: An environment variable of the pool's workers.
                      type: object
                      x-kubernetes-validations:
                      - rule: has(self.secret) == has(self.key) && has(self.secret) != has(self.env)
                        message: urlFrom takes either secret and key, or env
                    format:
                      description: Towline's own JSON, or a message for one of Slack's incoming webhooks.
                      enum:
                      - json
                      - slack
                      type: string
                    pool:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                      description: The WorkerPool that posts it. Unset, that of a task that names none.
                    retries:
                      description: As for a task, but `onError` is 4 unless it is set.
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
                    'true':
                      description: The same as `on`, which YAML reads as true unless it is quoted.
                      items:
                        enum:
                        - failed
                        - succeeded
                        - approval
                        type: string
                      maxItems: 3
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - urlFrom
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-type: atomic
              workers:
                description: A pool for this Dispatch alone, removed when it ends. Tasks that name no pool run on
                  it.
                properties:
                  template:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    description: A pod template. The container named `worker`, or else the first, runs the tasks.
                    type: object
                    x-kubernetes-map-type: atomic
                  slots:
                    description: How many tasks a worker runs at once.
                    maximum: 1024
                    minimum: 1
                    type: integer
                  minWorkers:
                    description: Workers to keep even when idle. `kubectl scale` sets it.
                    maximum: 5000
                    minimum: 0
                    type: integer
                  maxWorkers:
                    description: 'The most workers. Tasks with `isolation: pod` may have as many pods again.'
                    maximum: 5000
                    minimum: 0
                    type: integer
                  idleTimeout:
                    description: How long a worker stays idle before it is removed.
                    minimum: 0
                    pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                    x-kubernetes-int-or-string: true
                  pendingTimeout:
                    description: How long work waits while no worker that could run it comes up, before it fails.
                    minimum: 0
                    pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                    x-kubernetes-int-or-string: true
                  maxLifetime:
                    minimum: 0
                    pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                    x-kubernetes-int-or-string: true
                    description: A worker older than this takes no more tasks, and is replaced once it has finished
                      its own.
                  secrets:
                    description: The Secrets that tasks may name in `$secret`. They are mounted into each worker.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  prefetch:
                    maximum: 4096
                    minimum: 0
                    type: integer
                    description: How many tasks wait on a worker. Unset, one, or more when they are measured to
                      be short.
                  stealing:
                    description: Whether waiting tasks move to workers with a free slot.
                    type: boolean
                  capacity:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: Resources that each worker has, beside or in place of its container's limits.
                    maxProperties: 16
                    type: object
                    x-kubernetes-map-type: atomic
                  requirements:
                    description: Packages that pip installs on each worker, before `setup`, such as `numpy==2.1`.
                    items:
                      maxLength: 1024
                      pattern: ^[A-Za-z0-9][ -~]*$
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                  taskImages:
                    items:
                      maxLength: 512
                      pattern: ^[!-~]+$
                      type: string
                    maxItems: 64
                    type: array
                    description: The images that tasks may name; `*` is any text. Unset, all, or none where pools
                      need approval.
                    x-kubernetes-list-type: atomic
                  source:
                    maxLength: 524288
                    type: string
                    description: A Python module whose functions `setup` can call.
                  setup:
                    description: Steps that prepare each worker before it takes tasks.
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
                        keywordOrder:
                          items:
                            type: string
                          maxItems: 100000
                          type: array
                          description: The names in `kwargs`, in the order in which to pass them. The API server
                            sorts the keys of a map.
                          x-kubernetes-list-type: atomic
                        command:
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                          maxItems: 4096
                          minItems: 1
                          type: array
                          description: An argv list, run with no shell. Its result is its standard output, less
                            one final newline.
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
                      - rule: '!has(dyn(self).command) || (!has(dyn(self).args) || size(dyn(self).args) == 0) &&
                          (!has(dyn(self).kwargs) || size(dyn(self).kwargs) == 0)'
                        message: args and kwargs go with call; put a command's arguments in command
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
                x-kubernetes-validations:
                - rule: '!has(self.minWorkers) || self.minWorkers <= (has(self.maxWorkers) ? self.maxWorkers : 10)'
                  message: minWorkers must not exceed maxWorkers
              concurrencyKey:
                maxLength: 253
                minLength: 1
                type: string
                description: Dispatches of a namespace with the same key run one at a time, oldest first.
              noCache:
                description: Neither read nor write the cache, here or in child workflows.
                type: boolean
              archiveAfter:
                minimum: 0
                pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                x-kubernetes-int-or-string: true
                description: How long after the end its Nodes move from the API server to the store. Unset, as installed.
              ttlAfterFinished:
                minimum: 0
                pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                x-kubernetes-int-or-string: true
                description: How long after the end it is deleted, with its data. Unset, as installed.
              template:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: In place of tasks and code, a DispatchTemplate. Parameters and other fields here override
                  its own.
              reloadTemplates:
                description: 'With `retryOf`: take the templates as they are now, and not as that run had them.'
                type: boolean
              cancel:
                description: Set it to stop the run. Tasks with `runIf` still run. It cannot be unset.
                type: boolean
              suspend:
                description: While it is set, no task starts. Those that run go on.
                type: boolean
              open:
                type: boolean
                description: While true, the Dispatch takes Nodes that users apply. Set it to false to let the run
                  end.
              retryOf:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: A finished Dispatch whose outcomes are reused, wherever code and inputs are the same.
              refresh:
                description: Tasks or groups that run anew, in spite of the cache and `retryOf`. `*` matches any
                  text.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              cacheToken:
                maxLength: 64
                pattern: ^[0-9a-f]{64}$
                type: string
                description: 'Set by `towline cache clear`: the SHA-256 of a secret that shows who created this
                  Dispatch.'
              clientToken:
                maxLength: 64
                pattern: ^[0-9a-f]{64}$
                type: string
                description: The SHA-256 of a secret, whose holder may upload objects and add items. The SDK sets
                  it.
              clientTimeout:
                minimum: 0
                pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                x-kubernetes-int-or-string: true
                description: An open run is cancelled after this long with no request from the client that adds
                  its items.
              traceparent:
                maxLength: 55
                pattern: ^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$
                type: string
                description: The W3C trace context of the submitter, whose trace the run continues.
              scheduledTime:
                maxLength: 32
                pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(Z|[-+][0-9:]{5,8})$
                type: string
                description: The instant that a schedule made this run for. Tasks find it in `task_metadata`.
              parent:
                description: Where a child Dispatch comes from. The operator sets it.
                properties:
                  name:
                    description: The name of the parent Dispatch.
                    maxLength: 253
                    type: string
                  uid:
                    description: Its UID.
                    maxLength: 64
                    pattern: ^[a-z0-9][-a-z0-9]*$
                    type: string
                  root:
                    description: The UID of the topmost Dispatch, whose trace and stored objects this one shares.
                    maxLength: 64
                    pattern: ^[a-z0-9][-a-z0-9]*$
                    type: string
                  depth:
                    description: How many Dispatches are above this one.
                    maximum: 200
                    minimum: 1
                    type: integer
                  pool:
                    description: 'The pool of tasks that name none: that of the task that returned this workflow.'
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  assignment:
                    maxLength: 64
                    type: string
                    description: The assignment of the attempt that returned this workflow.
                  templates:
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                    description: The object that holds the parent's templates, whose versions this Dispatch uses
                      too.
                required:
                - name
                - uid
                - root
                - depth
                - pool
                type: object
            type: object
            x-kubernetes-validations:
            - rule: 'has(self.tasks) && size(self.tasks) > 0 ? !has(self.packedTasks) : has(self.packedTasks) ||
                has(self.open) || has(self.template)'
              message: a Dispatch needs at least one task, in either tasks or packedTasks
            - rule: '!has(self.template) || !has(dyn(self).source)'
              message: a Dispatch that names a template cannot have source
            - rule: '!has(self.template) || !has(dyn(self).bundle)'
              message: a Dispatch that names a template cannot have bundle
            - rule: '!has(self.template) || !has(dyn(self).functions)'
              message: a Dispatch that names a template cannot have functions
            - rule: '!has(self.template) || !has(dyn(self).tasks)'
              message: a Dispatch that names a template cannot have tasks
            - rule: '!has(self.template) || !has(dyn(self).packedTasks)'
              message: a Dispatch that names a template cannot have packedTasks
            - rule: '!has(self.template) || !has(dyn(self).defaults)'
              message: a Dispatch that names a template cannot have defaults
            - rule: '!has(self.template) || !has(dyn(self).setup)'
              message: a Dispatch that names a template cannot have setup
            - rule: '!has(self.template) || !has(dyn(self).result)'
              message: a Dispatch that names a template cannot have result
            - rule: '!has(oldSelf.cancel) || !oldSelf.cancel || has(self.cancel) && self.cancel'
              message: cancel cannot be unset
            - rule: 'has(self.open) ? has(oldSelf.open) && (oldSelf.open || !self.open) : !has(oldSelf.open)'
              message: open can only change from true to false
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
            - rule: 'has(dyn(self).failFast) ? has(dyn(oldSelf).failFast) && [dyn(self).failFast] == [dyn(oldSelf).failFast]
                : !has(dyn(oldSelf).failFast)'
              message: failFast cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .failFast
            - rule: 'has(dyn(self).notify) ? has(dyn(oldSelf).notify) && [dyn(self).notify] == [dyn(oldSelf).notify]
                : !has(dyn(oldSelf).notify)'
              message: notify cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .notify
            - rule: 'has(dyn(self).workers) ? has(dyn(oldSelf).workers) && [dyn(self).workers] == [dyn(oldSelf).workers]
                : !has(dyn(oldSelf).workers)'
              message: workers cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .workers
            - rule: 'has(dyn(self).concurrencyKey) ? has(dyn(oldSelf).concurrencyKey) && [dyn(self).concurrencyKey]
                == [dyn(oldSelf).concurrencyKey] : !has(dyn(oldSelf).concurrencyKey)'
              message: concurrencyKey cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .concurrencyKey
            - rule: 'has(dyn(self).noCache) ? has(dyn(oldSelf).noCache) && [dyn(self).noCache] == [dyn(oldSelf).noCache]
                : !has(dyn(oldSelf).noCache)'
              message: noCache cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .noCache
            - rule: 'has(dyn(self).template) ? has(dyn(oldSelf).template) && [dyn(self).template] == [dyn(oldSelf).template]
                : !has(dyn(oldSelf).template)'
              message: template cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .template
            - rule: 'has(dyn(self).reloadTemplates) ? has(dyn(oldSelf).reloadTemplates) && [dyn(self).reloadTemplates]
                == [dyn(oldSelf).reloadTemplates] : !has(dyn(oldSelf).reloadTemplates)'
              message: reloadTemplates cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .reloadTemplates
            - rule: 'has(dyn(self).retryOf) ? has(dyn(oldSelf).retryOf) && [dyn(self).retryOf] == [dyn(oldSelf).retryOf]
                : !has(dyn(oldSelf).retryOf)'
              message: retryOf cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .retryOf
            - rule: 'has(dyn(self).refresh) ? has(dyn(oldSelf).refresh) && [dyn(self).refresh] == [dyn(oldSelf).refresh]
                : !has(dyn(oldSelf).refresh)'
              message: refresh cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .refresh
            - rule: 'has(dyn(self).cacheToken) ? has(dyn(oldSelf).cacheToken) && [dyn(self).cacheToken] == [dyn(oldSelf).cacheToken]
                : !has(dyn(oldSelf).cacheToken)'
              message: cacheToken cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .cacheToken
            - rule: 'has(dyn(self).traceparent) ? has(dyn(oldSelf).traceparent) && [dyn(self).traceparent] == [dyn(oldSelf).traceparent]
                : !has(dyn(oldSelf).traceparent)'
              message: traceparent cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .traceparent
            - rule: 'has(dyn(self).scheduledTime) ? has(dyn(oldSelf).scheduledTime) && [dyn(self).scheduledTime]
                == [dyn(oldSelf).scheduledTime] : !has(dyn(oldSelf).scheduledTime)'
              message: scheduledTime cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .scheduledTime
            - rule: 'has(dyn(self).parent) ? has(dyn(oldSelf).parent) && [dyn(self).parent] == [dyn(oldSelf).parent]
                : !has(dyn(oldSelf).parent)'
              message: parent cannot change once the Dispatch is applied; create a new Dispatch
              fieldPath: .parent
          status:
            description: The run's progress and outcome. Its size does not depend on the graph.
            properties:
              phase:
                enum:
                - Pending
                - Running
                - Suspended
                - Succeeded
                - Failed
                - Cancelled
                type: string
                description: Pending, Running, Suspended, Succeeded, Failed or Cancelled.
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
                  reused:
                    description: Of those that succeeded, how many took their outcome from the cache or an earlier
                      Dispatch.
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
                  failed:
                    type: integer
                    description: Those of them that failed, whether or not that is tolerated. The first release
                      did not count these.
                  skipped:
                    description: Those of them that were left out, because the item that they follow did not succeed.
                    type: integer
                  reused:
                    description: Those of them that took their outcome from the cache or an earlier Dispatch.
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
              traceId:
                type: string
                description: The id of its OpenTelemetry trace.
              counters:
                maxLength: 64
                pattern: ^[0-9a-f]{64}$
                type: string
                description: The object in the store that holds its counters.
              notify:
                items:
                  description: A webhook to which a worker posts JSON. If that fails, the run's outcome stays as
                    it is.
                  properties:
                    'on':
                      description: 'When: the run has failed or succeeded, or a task has begun to wait for approval.'
                      items:
                        enum:
                        - failed
                        - succeeded
                        - approval
                        type: string
                      maxItems: 3
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    urlFrom:
                      description: 'Where a worker finds the webhook''s URL: `secret` and `key`, or else `env`.'
                      properties:
                        secret:
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                          description: A Secret that the pool's `secrets` lists.
                        key:
                          maxLength: 253
                          pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                          type: string
                          description: The key in that Secret. A local run reads the environment variable of this
                            name.
                        env:
                          maxLength: 253
                          pattern: ^[-._a-zA-Z0-9]+$
                          type: string
                          description: An environment variable of the pool's workers.
                      type: object
                      x-kubernetes-validations:
                      - rule: has(self.secret) == has(self.key) && has(self.secret) != has(self.env)
                        message: urlFrom takes either secret and key, or env
                    format:
                      description: Towline's own JSON, or a message for one of Slack's incoming webhooks.
                      enum:
                      - json
                      - slack
                      type: string
                    pool:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                      description: The WorkerPool that posts it. Unset, that of a task that names none.
                    retries:
                      description: As for a task, but `onError` is 4 unless it is set.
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
                    'true':
                      description: The same as `on`, which YAML reads as true unless it is quoted.
                      items:
                        enum:
                        - failed
                        - succeeded
                        - approval
                        type: string
                      maxItems: 3
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - urlFrom
                  type: object
                maxItems: 8
                type: array
                description: 'Set if it could not start: the notifications that it sent of that, as its only tasks.'
                x-kubernetes-list-type: atomic
              usesUrls:
                type: boolean
                description: Whether a task has read or published a URL. The result of such a child is never reused
                  unchecked.
              hasApprovals:
                type: boolean
                description: Whether it or a child has an approval. The result of such a child is never reused.
              operatorFaults:
                type: integer
                description: How often the operator has crashed while it worked on this Dispatch. The second time
                  fails it.
              templates:
                description: The templates of a run, as they were when it was admitted.
                properties:
                  digest:
                    description: The object in the store that holds them.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  name:
                    type: string
                    description: The template that `spec.template` names.
                  generation:
                    type: integer
                    description: Its `metadata.generation`.
                  settings:
                    description: The settings of a run that come from its template, and that a restarted operator
                      needs at once.
                    properties:
                      parallelism:
                        type: integer
                        description: As in the template.
                      timeout:
                        minimum: 0
                        pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                        x-kubernetes-int-or-string: true
                        description: As in the template.
                      concurrencyKey:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: As in the template.
                      archiveAfter:
                        minimum: 0
                        pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                        x-kubernetes-int-or-string: true
                        description: As in the template.
                      ttlAfterFinished:
                        minimum: 0
                        pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                        x-kubernetes-int-or-string: true
                        description: As in the template.
                    type: object
                required:
                - digest
                type: object
              archive:
                description: The Nodes of a finished Dispatch, in the store.
                properties:
                  digest:
                    description: The object that holds them.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  pruned:
                    description: Whether they have all been removed from the API server.
                    type: boolean
                required:
                - digest
                type: object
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
            - rule: '!has(oldSelf.phase) || !(oldSelf.phase in [''Succeeded'', ''Failed'', ''Cancelled'']) || (has(dyn(self).phase)
                ? has(dyn(oldSelf).phase) && [dyn(self).phase] == [dyn(oldSelf).phase] : !has(dyn(oldSelf).phase))
                && (has(dyn(self).message) ? has(dyn(oldSelf).message) && [dyn(self).message] == [dyn(oldSelf).message]
                : !has(dyn(oldSelf).message)) && (has(dyn(self).progress) ? has(dyn(oldSelf).progress) && [dyn(self).progress]
                == [dyn(oldSelf).progress] : !has(dyn(oldSelf).progress)) && (has(dyn(self).tasks) ? has(dyn(oldSelf).tasks)
                && [dyn(self).tasks] == [dyn(oldSelf).tasks] : !has(dyn(oldSelf).tasks)) && (has(dyn(self).items)
                ? has(dyn(oldSelf).items) && [dyn(self).items] == [dyn(oldSelf).items] : !has(dyn(oldSelf).items))
                && (has(dyn(self).startedAt) ? has(dyn(oldSelf).startedAt) && [dyn(self).startedAt] == [dyn(oldSelf).startedAt]
                : !has(dyn(oldSelf).startedAt)) && (has(dyn(self).finishedAt) ? has(dyn(oldSelf).finishedAt) &&
                [dyn(self).finishedAt] == [dyn(oldSelf).finishedAt] : !has(dyn(oldSelf).finishedAt)) && (has(dyn(self).result)
                ? has(dyn(oldSelf).result) && [dyn(self).result] == [dyn(oldSelf).result] : !has(dyn(oldSelf).result))
                && (has(dyn(self).error) ? has(dyn(oldSelf).error) && [dyn(self).error] == [dyn(oldSelf).error]
                : !has(dyn(oldSelf).error)) && (has(dyn(self).traceId) ? has(dyn(oldSelf).traceId) && [dyn(self).traceId]
                == [dyn(oldSelf).traceId] : !has(dyn(oldSelf).traceId)) && (has(dyn(self).counters) ? has(dyn(oldSelf).counters)
                && [dyn(self).counters] == [dyn(oldSelf).counters] : !has(dyn(oldSelf).counters)) && (has(dyn(self).notify)
                ? has(dyn(oldSelf).notify) && [dyn(self).notify] == [dyn(oldSelf).notify] : !has(dyn(oldSelf).notify))
                && (has(dyn(self).usesUrls) ? has(dyn(oldSelf).usesUrls) && [dyn(self).usesUrls] == [dyn(oldSelf).usesUrls]
                : !has(dyn(oldSelf).usesUrls)) && (has(dyn(self).hasApprovals) ? has(dyn(oldSelf).hasApprovals)
                && [dyn(self).hasApprovals] == [dyn(oldSelf).hasApprovals] : !has(dyn(oldSelf).hasApprovals)) &&
                (has(dyn(self).operatorFaults) ? has(dyn(oldSelf).operatorFaults) && [dyn(self).operatorFaults]
                == [dyn(oldSelf).operatorFaults] : !has(dyn(oldSelf).operatorFaults)) && (has(dyn(self).templates)
                ? has(dyn(oldSelf).templates) && [dyn(self).templates] == [dyn(oldSelf).templates] : !has(dyn(oldSelf).templates))
                && (has(dyn(self).access) ? has(dyn(oldSelf).access) && [dyn(self).access] == [dyn(oldSelf).access]
                : !has(dyn(oldSelf).access)) && (has(dyn(self).conditions) ? has(dyn(oldSelf).conditions) && [dyn(self).conditions]
                == [dyn(oldSelf).conditions] : !has(dyn(oldSelf).conditions))'
              message: a terminal status is final
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - rule: '!has(oldSelf.status) || has(self.status)'
          message: the status cannot be removed
{{- end }}
