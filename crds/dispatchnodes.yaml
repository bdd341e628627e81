# Generated from sdk/towline/resources by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dispatchnodes.towline.dev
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
        description: One task of a Dispatch, and the durable record of its outcome. The operator writes it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which task this is.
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
                description: The task's position in the Dispatch.
                minimum: 0
                type: integer
            required:
            - dispatch
            - task
            - nodeId
            type: object
            x-kubernetes-validations:
            - rule: self == oldSelf
              message: a Node's spec cannot change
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
              message:
                maxLength: 1024
                type: string
                description: Why it is in this phase.
              queuedAt:
                format: date-time
                type: string
                description: When it became runnable.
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
                  segment:
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                    description: The newest segment of their records in the store.
                  members:
                    items:
                      type: string
                    type: array
                    description: For `runOn`, the worker or host of each rank.
                    x-kubernetes-list-type: atomic
                required:
                - total
                type: object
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
                description: The latest things that happened to it.
                x-kubernetes-list-type: atomic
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
