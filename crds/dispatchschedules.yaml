# Generated from sdk/towline/resources by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dispatchschedules.towline.dev
spec:
  group: towline.dev
  scope: Namespaced
  names:
    kind: DispatchSchedule
    plural: dispatchschedules
    singular: dispatchschedule
    shortNames:
    - dps
    categories:
    - towline
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Cron
      type: string
      jsonPath: .spec.cron
    - name: Timezone
      type: string
      jsonPath: .status.times.timezone
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Active
      type: integer
      jsonPath: .status.active
    - name: Last
      type: string
      jsonPath: .status.lastTime
    - name: Next
      type: string
      jsonPath: .status.nextTime
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
    - name: Passed over
      type: string
      jsonPath: .status.lastPassedOver
      priority: 1
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: Starts a run at each instant that a cron expression names.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: When to run, and what. Every field can change.
            properties:
              cron:
                description: 'A cron expression or a list of them: five fields, or a name such as `@daily`.'
                x-kubernetes-preserve-unknown-fields: true
              timezone:
                description: The zone of `cron` and `timeParameters`, such as `Europe/Berlin`.
                maxLength: 64
                type: string
              timeParameters:
                additionalProperties:
                  description: A parameter that is made from the scheduled instant, in the schedule's zone.
                  properties:
                    format:
                      maxLength: 256
                      type: string
                      description: As for `strftime`, such as `%Y-%m-%d`. Unset, RFC 3339.
                    offsetDays:
                      description: 'Calendar days to add: -1 is the day before.'
                      maximum: 36500
                      minimum: -36500
                      type: integer
                  type: object
                description: Parameters that each run gets, over those of `dispatch`.
                maxProperties: 64
                type: object
                x-kubernetes-map-type: atomic
              overlap:
                description: What happens at an instant if an earlier run is still going.
                enum:
                - skip
                - allow
                - queue
                - replace
                type: string
              catchUp:
                description: Which of the instants that were missed while the operator was away get a run. `all`
                  is at most 100.
                enum:
                - none
                - latest
                - all
                type: string
              suspend:
                description: While it is set, no run starts. Its instants are never caught up.
                type: boolean
              startAt:
                format: date-time
                type: string
                description: No instant is earlier than this.
              endAt:
                format: date-time
                type: string
                description: No instant is later than this.
              keep:
                description: How many finished runs to keep. Older ones are deleted, with their data.
                properties:
                  succeeded:
                    description: Runs that succeeded.
                    minimum: 0
                    type: integer
                  failed:
                    description: Runs that failed or were cancelled.
                    minimum: 0
                    type: integer
                type: object
              dispatch:
                type: object
                description: The spec of each run.
                x-kubernetes-preserve-unknown-fields: true
            required:
            - cron
            - dispatch
            type: object
          status:
            description: What the schedule has done, and when it is due next.
            properties:
              phase:
                enum:
                - Active
                - Suspended
                - Invalid
                - Ended
                type: string
                description: Active, Suspended, Invalid, or Ended when no instant is left.
              message:
                maxLength: 1024
                type: string
                description: What is wrong with it, or what holds it up.
              nextTime:
                type: string
                description: Its next instant, in its zone.
              lastTime:
                type: string
                description: The instant of the run that it started last, in its zone.
              lastRun:
                type: string
                description: The name of that run.
              lastFinished:
                description: A run of a schedule that has ended.
                properties:
                  name:
                    description: The name of its Dispatch.
                    type: string
                  phase:
                    enum:
                    - Pending
                    - Running
                    - Suspended
                    - Succeeded
                    - Failed
                    - Cancelled
                    type: string
                    description: How it ended.
                  finishedAt:
                    description: When it ended.
                    format: date-time
                    type: string
                  message:
                    maxLength: 1024
                    type: string
                    description: Why it failed.
                required:
                - name
                - phase
                - finishedAt
                type: object
              active:
                description: Its runs that have not ended.
                type: integer
              queued:
                description: Instants whose runs are still to be created, oldest first.
                items:
                  format: date-time
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: atomic
              started:
                description: How many instants got a run.
                type: integer
              passedOver:
                description: How many instants got no run, by reason.
                properties:
                  missed:
                    description: The operator was away, and `catchUp` left them out.
                    type: integer
                  overlap:
                    description: An earlier run was still going.
                    type: integer
                  suspended:
                    description: The schedule was suspended. They are counted when it is resumed.
                    type: integer
                  refused:
                    description: The schedule was invalid, or the API server refused the run.
                    type: integer
                type: object
              lastPassedOver:
                maxLength: 1024
                type: string
                description: Which instants were passed over last, and why.
              consecutiveFailures:
                description: Runs that failed or were refused since one succeeded.
                type: integer
              handledUntil:
                format: date-time
                type: string
                description: Each instant up to this one was started, queued or passed over.
              gap:
                description: The latest long stretch of missed instants. If the clock is set back into it, they
                  get their runs.
                properties:
                  after:
                    description: It starts after this.
                    format: date-time
                    type: string
                  until:
                    description: It ends with this.
                    format: date-time
                    type: string
                required:
                - after
                - until
                type: object
              times:
                description: The fields of a schedule that decide its instants.
                properties:
                  cron:
                    description: Its cron expressions.
                    items:
                      maxLength: 256
                      type: string
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  timezone:
                    description: Its zone.
                    type: string
                  startAt:
                    format: date-time
                    type: string
                    description: Its `startAt`.
                  endAt:
                    format: date-time
                    type: string
                    description: Its `endAt`.
                required:
                - cron
                type: object
              resumedAt:
                format: date-time
                type: string
                description: The time of the last `towline schedule resume` that the operator has seen.
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
              conditions:
                description: '`Ready` is false while the spec is invalid, or its template is missing or has other
                  parameters.'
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
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - rule: '!has(oldSelf.status) || has(self.status)'
          message: the status cannot be removed
