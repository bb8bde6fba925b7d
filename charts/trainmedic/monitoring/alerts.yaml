# A Prometheus rules file (2.42 or later), and the source of the chart's PrometheusRule.
#
# Only the leader exports what these read. So each drops the labels of the replica, and keeps firing through the gap that
# a change of leader leaves. The chart adds its jobLabels to each list of labels that begins with `namespace`.
groups:
  - name: trainmedic-jobs
    rules:
      - alert: TrainmedicJobGaveUp
        expr: |
          max by (namespace, training_job, reason, class) (
            trainmedic_job_status{phase="Failed", reason!="DeadlineExceeded"}
            unless on (namespace, cause) trainmedic_failing_jobs > 1
          )
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: A training job has stopped, and waits for a person.
          description: >-
            {{ $labels.namespace }}/{{ $labels.training_job }} stopped with the reason {{ $labels.reason }}.
            Run `kubectl trainmedic explain {{ $labels.training_job }} -n {{ $labels.namespace }}`.
          runbook_url: docs/tasks/runbooks.md#trainmedicjobgaveup

      - alert: TrainmedicJobRestartingWithoutProgress
        expr: |
          max by (namespace, training_job) (trainmedic_job_restarts_without_progress) >= 3
          and on (namespace, training_job)
          time() - trainmedic_job_last_failure_timestamp_seconds < 3600
          and on (namespace, training_job)
          (
            (
              trainmedic_job_status{phase=~"Running|Healing", reason!~"Queued|Unschedulable|WaitingForCapacity"}
              or trainmedic_job_status{reason=~"AwaitingRestart|Diagnosing"}
            )
            unless on (namespace, cause) trainmedic_failing_jobs > 1
          )
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: A training job keeps failing, and gets no further.
          description: >-
            {{ $labels.namespace }}/{{ $labels.training_job }} has restarted {{ $value }} times since its last progress.
          runbook_url: docs/tasks/runbooks.md#trainmedicjobrestartingwithoutprogress

      # This stands in for the two alerts above, for the jobs that it counts.
      - alert: TrainmedicJobsFailAlike
        expr: max by (namespace, class, cause) (trainmedic_failing_jobs) > 1
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: Several training jobs have failed with the same error.
          description: >-
            {{ $value }} jobs in {{ $labels.namespace }} have stopped or keep restarting with the same {{ $labels.class }}.
            The query trainmedic_job_status{cause="{{ $labels.cause }}"} lists them.
          runbook_url: docs/tasks/runbooks.md#trainmedicjobsfailalike

      - alert: TrainmedicJobStuck
        expr: |
          max by (namespace, training_job) (
            trainmedic_job_status{
              phase="Healing",
              reason=~"Validating|Stopping|StuckTerminating|PodRefused|StartFailure|InvalidSpec|CheckpointFolderInUse"
            }
            or trainmedic_job_status{phase="Pending", reason=~"StuckTerminating|StartFailure|InvalidSpec"}
          )
        for: 30m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: Something keeps a training job from starting.
          description: >-
            {{ $labels.namespace }}/{{ $labels.training_job }} has been unable to start for 30 minutes.
            `kubectl trainmedic explain {{ $labels.training_job }} -n {{ $labels.namespace }}` says why.
          runbook_url: docs/tasks/runbooks.md#trainmedicjobstuck

      - alert: TrainmedicJobStalled
        expr: max by (namespace, training_job) (trainmedic_job_stalled)
        for: 2m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: A running job has been silent for unusually long.
          description: >-
            {{ $labels.namespace }}/{{ $labels.training_job }} has stopped writing, and has not been restarted.
            Run `kubectl trainmedic explain {{ $labels.training_job }} -n {{ $labels.namespace }}`.
          runbook_url: docs/tasks/runbooks.md#trainmedicjobstalled

      - alert: TrainmedicJobStraggling
        expr: max by (namespace, training_job) (trainmedic_job_straggling)
        for: 15m
        keep_firing_for: 5m
        labels: {severity: info}
        annotations:
          summary: A running job has slowed.
          description: >-
            The steps of {{ $labels.namespace }}/{{ $labels.training_job }} take at least a tenth longer than they did.
          runbook_url: docs/tasks/runbooks.md#trainmedicjobstraggling

      # The chart puts prometheusRule.checkpointStaleAfter in the place of this number of seconds.
      - alert: TrainmedicCheckpointStale
        expr: max by (namespace, training_job) (trainmedic_job_unsaved_seconds) > 10800
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: A running job has saved no good checkpoint for a long time.
          description: >-
            A failure would now cost {{ $labels.namespace }}/{{ $labels.training_job }}
            {{ $value | humanizeDuration }} of training.
          runbook_url: docs/tasks/runbooks.md#trainmediccheckpointstale

      # Only the leader that saw the damage knows its time, so it is looked up in the past.
      - alert: TrainmedicCheckpointCorrupt
        expr: |
          time() - max by (namespace, training_job, verdict) (
            max_over_time(trainmedic_job_last_damage_timestamp_seconds{verdict=~"Corrupt|NonFinite"}[1h])
          ) < 3600
          and on (namespace, training_job)
          trainmedic_job_status{phase!="Suspended"}
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: A checkpoint was found damaged.
          description: >-
            A checkpoint of {{ $labels.namespace }}/{{ $labels.training_job }} was found {{ $labels.verdict }}
            within the last hour.
          runbook_url: docs/tasks/runbooks.md#trainmediccheckpointcorrupt

  - name: trainmedic-nodes
    rules:
      - alert: TrainmedicNodeQuarantined
        expr: max by (node, class) (trainmedic_node_status{state=~"Quarantined|Retesting"})
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node has a hardware fault.
          description: >-
            {{ $labels.node }} is quarantined for {{ $labels.class }}. Run `kubectl trainmedic nodes {{ $labels.node }}`.
          runbook_url: docs/tasks/runbooks.md#trainmedicnodequarantined

      - alert: TrainmedicNodeNeedsRepair
        expr: max by (node) (trainmedic_node_status{needs_repair="true"})
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node stays out until it is rebooted or replaced.
          description: "{{ $labels.node }} has failed a test, or needs replacing."
          runbook_url: docs/tasks/runbooks.md#trainmedicnodeneedsrepair

      - alert: TrainmedicNodeUnusable
        expr: max by (node, state) (trainmedic_node_status{state=~"Degraded|Untested"})
        for: 30m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node offers fewer GPUs than it has, or has not passed its preflight.
          description: "{{ $labels.node }} is {{ $labels.state }}. Run `kubectl trainmedic nodes {{ $labels.node }}`."
          runbook_url: docs/tasks/runbooks.md#trainmedicnodeunusable

      - alert: TrainmedicRepairBreakerTripped
        expr: max(sum without (action) (trainmedic_node_repairs{waiting_for="Breaker"})) > 0
        for: 2m
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: More nodes need a repair than trainmedic may request.
          description: "Faulty nodes whose repair repair.maxNodes holds back: {{ $value }}."
          runbook_url: docs/tasks/runbooks.md#trainmedicrepairbreakertripped

      - alert: TrainmedicNodeSuspect
        expr: max by (node) (trainmedic_node_status{state="Suspect", tainted="true"})
        for: 15m
        keep_firing_for: 5m
        labels: {severity: info}
        annotations:
          summary: A node is tainted on the word of jobs alone.
          description: "{{ $labels.node }} takes no new pods until the suspicion expires, a test ends it, or it is released."
          runbook_url: docs/tasks/runbooks.md#trainmedicnodesuspect

      - alert: TrainmedicBreakerTripped
        expr: max(trainmedic_nodes_held_by_breaker) > 0
        for: 2m
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: More nodes are accused than trainmedic may taint.
          description: "Suspect or faulty nodes that quarantine.maxNodes leaves open to new pods: {{ $value }}."
          runbook_url: docs/tasks/runbooks.md#trainmedicbreakertripped

  # The chart leaves this group out when agent.enabled is false.
  - name: trainmedic-agents
    rules:
      - alert: TrainmedicAgentMissing
        expr: |
          max by (node) (trainmedic_node_unobserved{reason=~"Missing|Stale"})
          and on () trainmedic_node_reports{freshness="Fresh"} > 0
        for: 15m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node's agent does not report.
          description: "{{ $labels.node }} is ready, but nothing watches its GPUs and memory."
          runbook_url: docs/tasks/runbooks.md#trainmedicagentmissing

      - alert: TrainmedicAllAgentsMissing
        expr: max(trainmedic_node_reports{freshness="Fresh"}) == 0 and sum(trainmedic_node_reports) > 0
        for: 15m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: No node's agent reports.
          description: Nothing watches any GPU or memory, so a fault shows only when a job fails.
          runbook_url: docs/tasks/runbooks.md#trainmedicallagentsmissing

      - alert: TrainmedicAgentBlind
        expr: max by (node) (trainmedic_node_unobserved{reason="Blind"})
        for: 30m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node's agent cannot see its GPUs.
          description: "{{ $labels.node }} offers NVIDIA GPUs, but its agent cannot read them through NVML."
          runbook_url: docs/tasks/runbooks.md#trainmedicagentblind

  - name: trainmedic-controller
    rules:
      - alert: TrainmedicControllerDown
        expr: absent(trainmedic_leader == 1)
        for: 3m
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: No trainmedic controller leads, or none is scraped.
          description: Jobs that fail may not be restarted, and trainmedic's other alerts cannot fire.
          runbook_url: docs/tasks/runbooks.md#trainmediccontrollerdown

      - alert: TrainmedicPassesFailing
        expr: |
          sum by (reconciler) (rate(trainmedic_reconcile_errors_total[10m]))
          / sum by (reconciler) (rate(trainmedic_reconcile_duration_seconds_count[10m]))
          > 0.5
        for: 15m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: Most of the controller's passes end in an error.
          description: "{{ $value | humanizePercentage }} of the {{ $labels.reconciler }} reconciler's passes fail."
          runbook_url: docs/tasks/runbooks.md#trainmedicpassesfailing
