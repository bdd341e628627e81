groups:
  - name: towline
    rules:
      - alert: TowlineHasNoLeader
        expr: max by (job) (towline_leader) == 0 or absent(towline_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Towline operator leads, so no task is assigned or recorded.
      - alert: TowlineWritesFail
        expr: sum by (job) (rate(towline_api_write_failures_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The API server keeps failing Towline's writes. The operator's log says how.
      - alert: TowlineWritesAreSlow
        expr: histogram_quantile(0.9, sum by (job, le) (rate(towline_api_write_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One write in ten takes over a second, and each step of a workflow waits for one.
      - alert: TowlineWriteBacklog
        expr: max by (job) (towline_api_write_backlog) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Tasks end faster than their Nodes can be written. A forEach needs far fewer writes.
      - alert: TowlineWorkersCannotStart
        expr: min by (namespace, pool) (towline_pool_healthy) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The workers of {{ $labels.namespace }}/{{ $labels.pool }} cannot start. Its Events say why.
      - alert: TowlinePoolIsStalled
        expr: >-
          sum by (namespace, pool) (towline_pool_queued_tasks) > 0
          and sum by (namespace, pool) (towline_pool_busy_slots) == 0
          unless sum by (namespace, pool) (rate(towline_task_attempts_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Tasks wait in {{ $labels.namespace }}/{{ $labels.pool }}, and none runs.
      - alert: TowlineWorkersAreLost
        expr: sum by (namespace, pool) (increase(towline_workers_lost_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.namespace }}/{{ $labels.pool }} keeps losing workers.
      - alert: TowlineAttemptsFail
        expr: >-
          sum by (namespace, pool) (rate(towline_task_attempts_total{outcome!~"succeeded|cancelled"}[10m]))
          / sum by (namespace, pool) (rate(towline_task_attempts_total[10m])) > 0.5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Most attempts in {{ $labels.namespace }}/{{ $labels.pool }} fail.
      - alert: TowlineScheduleIsLate
        expr: max by (namespace, schedule) (towline_schedule_late_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A run of {{ $labels.namespace }}/{{ $labels.schedule }} is overdue. The schedule's status says why.
      - alert: TowlineScheduleKeepsFailing
        expr: >-
          max by (namespace, schedule) (towline_schedule_consecutive_failures) >= 2
          or min by (namespace, schedule) (towline_schedule_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The schedule {{ $labels.namespace }}/{{ $labels.schedule }} is invalid, or its last runs have failed.
      # Not increase(): the count outlives the operator, and the new leader's series starts with what was missed.
      - alert: TowlineSchedulePassesOver
        expr: >-
          max by (namespace, schedule, reason) (towline_schedule_passed_over_total{reason!="suspended"})
          > min by (namespace, schedule, reason) (min_over_time(towline_schedule_passed_over_total[6h]))
        labels: {severity: info}
        annotations:
          summary: An instant of {{ $labels.namespace }}/{{ $labels.schedule }} got no run ({{ $labels.reason }}).
      - alert: TowlineSpansAreDropped
        expr: sum by (job) (increase(towline_spans_total{outcome="dropped"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: The tracing backend does not take Towline's spans, so traces have gaps.
