# Generated from sdk/towline/resources by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workerpools.towline.dev
spec:
  group: towline.dev
  scope: Namespaced
  names:
    kind: WorkerPool
    plural: workerpools
    singular: workerpool
    shortNames:
    - wp
    categories:
    - towline
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Min
      type: integer
      jsonPath: .spec.minWorkers
    - name: Max
      type: integer
      jsonPath: .spec.maxWorkers
    - name: Workers
      type: integer
      jsonPath: .status.workers
    - name: Ready
      type: integer
      jsonPath: .status.ready
    - name: Busy
      type: integer
      jsonPath: .status.busy
    - name: Queued
      type: integer
      jsonPath: .status.queued
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.minWorkers
        statusReplicasPath: .status.workers
        labelSelectorPath: .status.selector
    schema:
      openAPIV3Schema:
        description: Warm worker pods, started and removed with the demand.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the workers look like, and how many there may be.
            properties:
              template:
                type: object
                description: A pod template. The container named `worker`, or else the first, runs the tasks.
                x-kubernetes-preserve-unknown-fields: true
              slots:
                description: How many tasks a worker runs at once.
                maximum: 1024
                minimum: 1
                type: integer
                default: 1
              minWorkers:
                description: Workers to keep even when idle. `kubectl scale` sets it.
                maximum: 5000
                minimum: 0
                type: integer
                default: 0
              maxWorkers:
                description: 'The most workers. Tasks with `isolation: pod` may have as many pods again.'
                maximum: 5000
                minimum: 0
                type: integer
                default: 10
              idleTimeout:
                description: How long a worker stays idle before it is removed.
                minimum: 0
                pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                x-kubernetes-int-or-string: true
                default: 60s
              pendingTimeout:
                description: How long work waits while no worker that could run it comes up, before it fails.
                minimum: 0
                pattern: ^(([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+$
                x-kubernetes-int-or-string: true
                default: 900s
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
                description: How many tasks wait on a worker. Unset, one, or more when they are measured to be short.
              stealing:
                description: Whether waiting tasks move to workers with a free slot.
                type: boolean
                default: true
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
                description: The images that tasks may name; `*` is any text. Unset, all, or none where pools need
                  approval.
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
            type: object
            x-kubernetes-validations:
            - rule: '!has(self.minWorkers) || self.minWorkers <= (has(self.maxWorkers) ? self.maxWorkers : 10)'
              message: minWorkers must not exceed maxWorkers
            default:
              slots: 1
              minWorkers: 0
              maxWorkers: 10
              idleTimeout: 60s
              pendingTimeout: 900s
              stealing: true
          status:
            description: The pool's workers and the work that waits for them.
            properties:
              workers:
                description: Its pods.
                type: integer
              ready:
                description: Workers that take tasks.
                type: integer
              busy:
                description: Workers that hold a task.
                type: integer
              queued:
                description: Tasks and items that wait for a slot.
                type: integer
              message:
                maxLength: 1024
                type: string
                description: Why workers cannot start.
              selector:
                type: string
                description: The label selector of its pods.
              conditions:
                description: '`Healthy` is false while workers cannot start.'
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
        type: object
