# Generated from operator/trainmedic/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: watchedjobs.trainmedic.io
spec:
  group: trainmedic.io
  scope: Namespaced
  names:
    kind: WatchedJob
    listKind: WatchedJobList
    singular: watchedjob
    plural: watchedjobs
    shortNames:
    - wj
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Workload
      type: string
      jsonPath: .spec.job
    - name: Healed
      type: string
      jsonPath: .status.conditions[?(@.type=="Healed")].status
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Attempt
      type: integer
      jsonPath: .status.attempt
    - name: Last failure
      type: string
      jsonPath: .status.lastFailure
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Running")].reason
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Running")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: The record of a workload that has the label trainmedic.io/healing. Only trainmedic writes it.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What trainmedic has read of the workload.
            required:
            - job
            - workload
            - healing
            - roles
            type: object
            properties:
              job:
                description: The name by which `explain` and the metrics know the workload, such as pytorchjob/bert.
                type: string
              workload:
                description: The workload that this record is about, and that owns it.
                required:
                - apiVersion
                - kind
                - name
                - uid
                type: object
                properties:
                  apiVersion:
                    description: The workload's API group and version.
                    type: string
                  kind:
                    description: The workload's kind.
                    type: string
                  name:
                    description: The workload's name.
                    type: string
                  uid:
                    description: The workload's UID.
                    type: string
              healing:
                description: The value of the label trainmedic.io/healing.
                enum: &id001
                - Heal
                - Observe
                type: string
              plan:
                description: How the workload is healed. It is present if the label says Heal, and nothing in the
                  workload forbids that.
                required:
                - replicas
                type: object
                properties:
                  replicas:
                    additionalProperties:
                      type: integer
                    description: The number of pods of each role that is part of the gang.
                    type: object
                  decidingRole:
                    description: The role whose success is the workload's. Without one, every role must succeed.
                    type: string
                  checkpoint:
                    description: Where and how the workload saves, from its annotations.
                    required:
                    - path
                    type: object
                    properties:
                      path:
                        description: 'Where the trainer saves checkpoints: a folder on a volume that outlives the
                          pod, or s3://, gs:// or az://.'
                        maxLength: 1024
                        minLength: 1
                        type: string
                      resumeArgs:
                        description: Arguments that the trainer gets only when it is to resume. $(RESUME_FROM) expands
                          to the checkpoint's path.
                        items:
                          type: string
                        maxItems: 64
                        type: array
                      mode:
                        default: Managed
                        description: Managed lets trainmedic keep digests and a copy in the folder, and move damage
                          away. ReadOnly never writes.
                        enum:
                        - Managed
                        - ReadOnly
                        type: string
                      verify:
                        default: Full
                        description: Before a resume, Full reads every byte. Quick trusts a checked file whose size
                          and time are unchanged.
                        enum:
                        - Full
                        - Quick
                        type: string
                      pattern:
                        description: The checkpoints' names, such as state_{step}.dat or snap-{step}/. Set it if
                          trainmedic misses them.
                        maxLength: 256
                        minLength: 1
                        type: string
                      sidecar:
                        default: true
                        description: Whether a container beside worker 0 checks each new checkpoint and records
                          its digests.
                        type: boolean
                      readers:
                        default: 64
                        description: The most workers that get a sidecar. Each reads a share of a large checkpoint's
                          files.
                        maximum: 1024
                        minimum: 1
                        type: integer
                  resumeArgs:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    description: The arguments that make each role's trainer resume.
                    type: object
                  finalExitCodes:
                    description: The exit codes for which the workload's own podFailurePolicy allows no retry.
                    items:
                      type: integer
                    type: array
                  healing:
                    default: {}
                    description: The chart's jobDefaults, with what the annotation trainmedic.io/spec changes.
                    type: object
                    properties:
                      mode:
                        default: Heal
                        description: Heal applies remedies. Observe only diagnoses and restarts, and records what
                          Heal would have done.
                        enum: *id001
                        type: string
                      restart:
                        default: InPlace
                        description: InPlace keeps the pods that can be kept, and restarts their trainers. Recreate
                          replaces every pod.
                        enum:
                        - InPlace
                        - Recreate
                        type: string
                      remember:
                        default: true
                        description: Whether the job starts with the remedies that have worked for a like job, and
                          leaves its own for the next.
                        type: boolean
                      maxRestarts:
                        default: 5
                        description: The most restarts in a row without progress, which is a newer checkpoint or
                          a higher printed step.
                        maximum: 1000
                        minimum: 0
                        type: integer
                      limits:
                        default: {}
                        description: The most memory and shared memory that remedies may give the trainer.
                        type: object
                        properties:
                          memory:
                            description: The most memory that a remedy gives the trainer. The default is four times
                              the template's, and at least 8Gi.
                            minimum: 1
                            pattern: ^([1-9][0-9]{0,19}(\.[0-9]{1,9})?|0\.0{0,9}[1-9][0-9]{0,9})([KMGTPE]i|[kMGTPE]|[eE][0-9][0-9]?)?$
                            x-kubernetes-int-or-string: true
                          sharedMemory:
                            default: 64Gi
                            description: The largest size that a remedy gives /dev/shm.
                            minimum: 1
                            pattern: ^([1-9][0-9]{0,19}(\.[0-9]{1,9})?|0\.0{0,9}[1-9][0-9]{0,9})([KMGTPE]i|[kMGTPE]|[eE][0-9][0-9]?)?$
                            x-kubernetes-int-or-string: true
                      batchSize:
                        description: Names the batch size's variable, so that a remedy may lower it. Without this,
                          the batch size never changes.
                        required:
                        - env
                        type: object
                        properties:
                          env:
                            description: The trainer's variable that holds the batch size. The template must give
                              it a plain whole number.
                            maxLength: 256
                            pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                            type: string
                          min:
                            default: 1
                            description: The smallest batch size that a remedy may set.
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          accumulationEnv:
                            description: The variable that holds the gradient accumulation steps. A remedy multiplies
                              it as it divides the batch.
                            maxLength: 256
                            pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                            type: string
                      hang:
                        default: {}
                        description: When a job that has stopped making progress is restarted. By default that needs
                          both silence and idleness.
                        type: object
                        properties:
                          enabled:
                            default: true
                            description: Whether trainmedic looks for hangs and stragglers at all. If it is false,
                              nothing is put on PYTHONPATH.
                            type: boolean
                          after:
                            description: How long the job may go without progress in its output, such as 20m, even
                              at work. By default it is learned.
                            pattern: ^([0-9]{1,6}[hms]){1,3}$
                            type: string
                          progressPattern:
                            description: An RE2 expression for lines that show progress. Its first group is the
                              step. Without it, any output counts.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          startup:
                            description: How long an attempt may take to show its first progress. The default is
                              three times `after`, and at least 30m.
                            pattern: ^([0-9]{1,6}[hms]){1,3}$
                            type: string
                      rules:
                        description: The job's own rules for classing failures, which are tried before the built-in
                          ones. They never taint a node.
                        items:
                          required:
                          - class
                          type: object
                          x-kubernetes-validations:
                          - message: a rule needs a pattern or exitCodes
                            rule: has(self.pattern) || has(self.exitCodes)
                          properties:
                            class:
                              description: The class that a failure gets when this rule matches.
                              enum: &id002
                              - SharedMemoryExhausted
                              - ThreadExhaustion
                              - OpenMPConflict
                              - HostOutOfMemory
                              - GpuOutOfMemory
                              - FileDescriptorLimit
                              - GpuMemoryFault
                              - GpuFault
                              - HostMemoryFault
                              - CheckpointCorrupt
                              - CudaKernelError
                              - NativeCrash
                              - DriverMismatch
                              - NetworkFault
                              - StorageError
                              - Hang
                              - PeerLost
                              - NumericalDivergence
                              - DiskFull
                              - Preempted
                              - NodeLost
                              - UserError
                              - StartFailure
                              - Unknown
                              type: string
                            pattern:
                              description: An RE2 regular expression that is searched for in each line of the log.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            exitCodes:
                              description: The trainer's exit codes that this rule matches.
                              items:
                                maximum: 255
                                minimum: 1
                                type: integer
                              maxItems: 255
                              minItems: 1
                              type: array
                            advice:
                              description: The advice to show when this rule matches, in place of the class's usual
                                advice.
                              maxLength: 1024
                              type: string
                        maxItems: 64
                        type: array
                      nodeLostTimeout:
                        default: 5m
                        description: 'How long a node may be not ready before its trainers are taken for dead: a
                          duration such as 90s, or Never.'
                        pattern: ^(Never|([0-9]{1,6}[hms]){1,3})$
                        type: string
                      placementTimeout:
                        default: 10m
                        description: 'How long a partly placed gang holds its nodes before it lets go and tries
                          again: a duration, or Never.'
                        pattern: ^(Never|([0-9]{1,6}[hms]){1,3})$
                        type: string
                  isQueued:
                    default: false
                    description: Whether Kueue admits the workload, in which case no remedy adds memory.
                    type: boolean
              obstacle:
                description: What in the workload keeps it from being healed, although the label says Heal.
                type: string
              roles:
                description: The workload's kinds of pod. The workers come first.
                items:
                  required:
                  - name
                  - template
                  - trainer
                  type: object
                  properties:
                    name:
                      description: The role's name in the workload, such as master or worker.
                      type: string
                    template:
                      description: The role's PodTemplateSpec. It is taken from one of the role's pods if the workload
                        holds none.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    path:
                      description: Where the workload holds the template, as a JSON pointer.
                      type: string
                    trainer:
                      description: The name of the container that trains.
                      type: string
                minItems: 1
                type: array
              runtimeSettings:
                description: A TrainJob's `trainer` and `runtimePatches`, through which it changes its runtime's
                  templates.
                type: object
                x-kubernetes-preserve-unknown-fields: true
          status:
            description: What trainmedic has seen. It has the fields of a TrainingJob's status, and two more.
            type: object
            properties:
              phase:
                description: A summary of the job's state. Succeeded is final, and so is Failed until spec.runId
                  changes.
                enum:
                - Pending
                - Running
                - Healing
                - Suspended
                - Succeeded
                - Failed
                type: string
              conditions:
                description: The job's conditions. The reason of Running names the job's state, or what the job
                  is waiting for.
                items:
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                  properties:
                    type:
                      description: Running, Suspended, Succeeded, Failed, RestartsInPlace, Stalled, Straggling,
                        or CheckpointAtRisk.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause of the condition's status, in one word. For Running, it names the job's
                        state or its obstacle.
                      type: string
                    message:
                      description: An explanation of the condition, for people.
                      type: string
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      description: The metadata.generation of the spec that the condition was written for.
                      type: integer
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              attempt:
                description: The number of the current attempt, counted from 1.
                type: integer
              lastFailure:
                description: The class of the newest incident.
                enum: *id002
                type: string
              checkpoint:
                description: The checkpoint that the current attempt was given. status.history says whether the
                  trainer took it.
                required: &id007
                - path
                - verdict
                type: object
                properties:
                  path:
                    description: The checkpoint's path, as the trainer sees it.
                    type: string
                  step:
                    description: The checkpoint's training step, where its contents or its name give one.
                    type: integer
                  verdict:
                    description: 'What a check found. Verified: every byte matches a checksum. Unchecked: it is
                      whole, but has no checksum.'
                    enum: &id003
                    - Verified
                    - Unchecked
                    - Incomplete
                    - Corrupt
                    - NonFinite
                    - Unreadable
                    type: string
                  resumeFrom:
                    description: The path that the framework's loader takes, where that differs from the checkpoint's
                      own.
                    type: string
              latestCheckpoint:
                description: The newest good checkpoint, as the sidecar or a helper pod last saw it.
                required:
                - path
                - verdict
                - time
                type: object
                properties:
                  path:
                    description: The checkpoint's path, as the trainer sees it.
                    type: string
                  step:
                    description: The checkpoint's training step, where its contents or its name give one.
                    type: integer
                  verdict:
                    description: 'What a check found. Verified: every byte matches a checksum. Unchecked: it is
                      whole, but has no checksum.'
                    enum: *id003
                    type: string
                  time:
                    description: When the checkpoint was first reported.
                    format: date-time
                    type: string
                  savedAt:
                    description: When the checkpoint's files were last written, by the storage's clock.
                    format: date-time
                    type: string
              reading:
                description: How far the verification of a checkpoint has got. It is present only while one lasts
                  for more than 5 s.
                required:
                - path
                - readBytes
                - totalBytes
                - readers
                type: object
                properties:
                  path:
                    description: The checkpoint that is being read.
                    type: string
                  readBytes:
                    description: How many bytes all readers have read so far.
                    type: integer
                  totalBytes:
                    description: How many bytes they have to read. It grows if something must be read again.
                    type: integer
                  readers:
                    description: How many pods take part.
                    type: integer
              activity:
                description: The progress that the job's output shows. It is present only if spec.healing.hang.after
                  is set.
                required:
                - time
                type: object
                properties:
                  time:
                    description: When the job's output was last seen to show progress.
                    format: date-time
                    type: string
                  step:
                    description: The last step that spec.healing.hang.progressPattern found in the output.
                    type: integer
              longestPauseSeconds:
                description: The longest pause in the job's output after which it went on, in any attempt. One under
                  a minute is left out.
                type: integer
              highestStep:
                description: The highest step that any failed attempt printed.
                type: integer
              highestEpoch:
                description: The epoch that was printed with highestStep, if any. A higher epoch is progress, whatever
                  the step.
                type: number
              highestStepAttempt:
                description: The number of the attempt that printed highestStep.
                type: integer
              sidecar:
                description: The damage and the problems that the sidecar has found in the current attempt.
                type: object
                properties:
                  damaged:
                    description: The last 10 damaged checkpoints that the sidecar has found in this attempt. None
                      has been moved.
                    items:
                      required: &id004
                      - path
                      - verdict
                      - reason
                      type: object
                      properties:
                        path:
                          description: The checkpoint's path, as the trainer sees it.
                          type: string
                        step:
                          description: The checkpoint's training step, where its contents or its name give one.
                          type: integer
                        verdict:
                          description: 'What a check found. Verified: every byte matches a checksum. Unchecked:
                            it is whole, but has no checksum.'
                          enum: *id003
                          type: string
                        reason:
                          description: What is wrong with the checkpoint.
                          type: string
                        movedTo:
                          description: The folder that the checkpoint is moved into. It is absent if the checkpoint
                            stays where it is.
                          type: string
                    type: array
                  problem:
                    description: Why the sidecar cannot check or seal checkpoints.
                    type: string
                  removed:
                    description: The last half-written files that the sidecar has deleted from .trainmedic/rejected/
                      to make room.
                    items:
                      type: string
                    type: array
              rejectedCheckpoints:
                description: The last 10 damaged checkpoints that were passed over, oldest first.
                items:
                  required: *id004
                  type: object
                  properties:
                    path:
                      description: The checkpoint's path, as the trainer sees it.
                      type: string
                    step:
                      description: The checkpoint's training step, where its contents or its name give one.
                      type: integer
                    verdict:
                      description: 'What a check found. Verified: every byte matches a checksum. Unchecked: it is
                        whole, but has no checksum.'
                      enum: *id003
                      type: string
                    reason:
                      description: What is wrong with the checkpoint.
                      type: string
                    movedTo:
                      description: The folder that the checkpoint is moved into. It is absent if the checkpoint
                        stays where it is.
                      type: string
                type: array
              warnings:
                description: The last 10 warning Events that no other field records, oldest first.
                items:
                  required:
                  - reason
                  - message
                  - time
                  type: object
                  properties:
                    reason:
                      description: The reason of the Event that was posted.
                      type: string
                    message:
                      description: The message of the Event that was posted.
                      type: string
                    time:
                      description: When the Event was last posted.
                      format: date-time
                      type: string
                type: array
              overrides:
                additionalProperties:
                  type: object
                  properties:
                    memoryRequest:
                      description: The trainer's memory request.
                      type: string
                    memoryLimit:
                      description: The trainer's memory limit.
                      type: string
                    sharedMemory:
                      description: The size of the trainer's /dev/shm.
                      type: string
                    env:
                      additionalProperties:
                        type: string
                      description: The environment variables that remedies have set on the trainer.
                      type: object
                description: The changes that remedies have made to each role's pods. trainmedic never edits the
                  spec.
                type: object
              remembered:
                description: The overrides that the first attempt was given, because they had worked for a like
                  job.
                items:
                  required:
                  - role
                  - job
                  - record
                  - overrides
                  type: object
                  properties:
                    role:
                      description: The role that started with the remedies.
                      type: string
                    job:
                      description: The job for which they had worked.
                      type: string
                    record:
                      description: The name of the RemedyRecord that held them.
                      type: string
                    overrides:
                      description: What was taken from it.
                      type: object
                      properties:
                        memoryRequest:
                          description: The trainer's memory request.
                          type: string
                        memoryLimit:
                          description: The trainer's memory limit.
                          type: string
                        sharedMemory:
                          description: The size of the trainer's /dev/shm.
                          type: string
                        env:
                          additionalProperties:
                            type: string
                          description: The environment variables that remedies have set on the trainer.
                          type: object
                type: array
              avoidedNodes:
                description: The nodes that this job's pods keep off.
                items:
                  required:
                  - node
                  - since
                  - until
                  type: object
                  properties:
                    node:
                      description: The node's name.
                      type: string
                    since:
                      description: When the job began to avoid the node.
                      format: date-time
                      type: string
                    until:
                      description: When the job may use the node again, unless the node is released sooner.
                      format: date-time
                      type: string
                    ifPossible:
                      description: Whether the job goes back to the node if it fits nowhere else, because nothing
                        shows that the node is faulty.
                      type: boolean
                type: array
              incidents:
                description: The last 20 failures, oldest first.
                items:
                  required:
                  - attempt
                  - time
                  - class
                  - confidence
                  - pod
                  - evidence
                  - advice
                  type: object
                  properties:
                    attempt:
                      description: The number of the attempt that failed.
                      type: integer
                    time:
                      description: When the failure was diagnosed.
                      format: date-time
                      type: string
                    since:
                      description: 'When the attempt stopped working: a container''s exit, its node''s loss, or
                        its last progress before a hang.'
                      format: date-time
                      type: string
                    class:
                      description: The class of the failure.
                      enum: *id002
                      type: string
                    fingerprint:
                      description: A digest of the error, which is equal wherever the same error recurs, in any
                        job.
                      type: string
                    confidence:
                      description: 'How sure the diagnosis is: High, Medium or Low.'
                      type: string
                    pod:
                      description: 'The culprit: the pod that failed of its own accord.'
                      type: string
                    node:
                      description: The node on which the culprit ran.
                      type: string
                    rank:
                      description: The rank at fault, where the log or the supervisors name one.
                      type: integer
                    victims:
                      description: Up to 16 pods that failed because the culprit did.
                      items:
                        type: string
                      type: array
                    evidence:
                      description: The log lines or the pod status that decided the class, with secrets masked.
                      type: string
                    stack:
                      description: Where the main thread of the rank at fault stood in a hang, innermost frame first.
                      items:
                        type: string
                      type: array
                    action:
                      description: What trainmedic did about the failure.
                      type: string
                    remedy:
                      description: The kind of action that trainmedic took, once that is final. A Patch changes
                        memory or variables.
                      enum:
                      - Retry
                      - Patch
                      - Move
                      - Rollback
                      - Stop
                      type: string
                    result:
                      description: 'What came of the remedy: Worked if the job then made progress, Recurred if it
                        failed in the same way first.'
                      enum:
                      - Worked
                      - Recurred
                      - Inconclusive
                      type: string
                    advice:
                      description: What a person can do about the failure.
                      type: string
                    log:
                      description: The name of the ConfigMap that keeps the end of the culprit's log.
                      type: string
                type: array
              history:
                description: The last 20 attempts, oldest first.
                items:
                  required:
                  - attempt
                  - launchTime
                  type: object
                  properties:
                    attempt:
                      description: The attempt's number, counted from 1.
                      type: integer
                    launchTime:
                      description: When trainmedic began to create the attempt's pods.
                      format: date-time
                      type: string
                    startTime:
                      description: When all of the attempt's trainers had started.
                      format: date-time
                      type: string
                    endTime:
                      description: When the attempt ended.
                      format: date-time
                      type: string
                    outcome:
                      description: How the attempt ended. Withdrawn means that it was called off before it ran,
                        which is not a failure.
                      enum:
                      - Succeeded
                      - Failed
                      - Suspended
                      - Withdrawn
                      type: string
                    resumed:
                      description: The checkpoint that the attempt was given to resume from.
                      required: &id005
                      - path
                      - verdict
                      type: object
                      properties:
                        path:
                          description: The checkpoint's path, as the trainer sees it.
                          type: string
                        step:
                          description: The checkpoint's training step, where its contents or its name give one.
                          type: integer
                        verdict:
                          description: 'What a check found. Verified: every byte matches a checksum. Unchecked:
                            it is whole, but has no checksum.'
                          enum: *id003
                          type: string
                    resumeResult:
                      description: What the trainer was seen to do with the checkpoint that it was given. It is
                        absent until something is seen.
                      enum:
                      - Opened
                      - OpenedAnother
                      - StepsWentBack
                      - DidNotResume
                      type: string
                    opened:
                      description: The checkpoint that the trainer opened.
                      required: *id005
                      type: object
                      properties:
                        path:
                          description: The checkpoint's path, as the trainer sees it.
                          type: string
                        step:
                          description: The checkpoint's training step, where its contents or its name give one.
                          type: integer
                        verdict:
                          description: 'What a check found. Verified: every byte matches a checksum. Unchecked:
                            it is whole, but has no checksum.'
                          enum: *id003
                          type: string
                    keptPods:
                      description: How many of the attempt's pods were there already, spares included. It is absent
                        if all were new.
                      type: integer
                    whyNewPods:
                      description: Why some or all of the pods were replaced after the failure before this attempt.
                      type: string
                    gpus:
                      description: The number of GPUs of all the attempt's pods.
                      type: integer
                    repeatedSeconds:
                      description: How much of the attempt's running time had to be repeated, because no checkpoint
                        kept it.
                      type: integer
                type: array
              totals:
                description: The time that the job has run and the time that it has lost, over its whole life.
                type: object
                properties:
                  runningSeconds:
                    description: The running time of the attempts that have ended.
                    type: integer
                  repeatedSeconds:
                    description: The part of runningSeconds that had to be repeated. It is not counted without spec.checkpoint.
                    type: integer
                  downSeconds:
                    description: The time from each failure until the job ran again, stopped or was suspended.
                    type: integer
                  lostGpuSeconds:
                    description: The repeated time and the down time, multiplied by the job's GPUs.
                    type: integer
                  downSince:
                    description: When the present outage began. downSeconds and lostGpuSeconds do not include that
                      outage yet.
                    format: date-time
                    type: string
              suspicion:
                description: The one node that this job has reported as possibly faulty.
                required:
                - node
                - job
                - jobUid
                - attempt
                - class
                - time
                - until
                type: object
                properties:
                  node:
                    description: The name of the suspected node.
                    type: string
                  job:
                    description: The job that raised the suspicion, as namespace/name.
                    type: string
                  jobUid:
                    description: The UID of the job that raised the suspicion.
                    type: string
                  attempt:
                    description: The number of the job's attempt that failed on the node.
                    type: integer
                  class:
                    description: The class of hardware fault that the job reported.
                    enum: *id002
                    type: string
                  evidence:
                    description: The lines that showed the fault. A NodeHealth leaves them out, since a job's log
                      stays in its namespace.
                    type: string
                  time:
                    description: The time at which the job raised the suspicion.
                    format: date-time
                    type: string
                  until:
                    description: The time at which the suspicion expires.
                    format: date-time
                    type: string
                  withdrawn:
                    description: True if the same fault followed the job to another node, which shows that the job
                      is the cause.
                    type: boolean
                  misread:
                    description: True if a helper pod on the node read wrong bytes from an intact checkpoint. No
                      test ends such a suspicion.
                    type: boolean
                  confirmed:
                    description: Earlier releases set this field in place of `misread`. The field confirms no fault.
                    type: boolean
                  overruled:
                    description: The reason, if any, why this suspicion does not make the node Suspect. The node
                      is tested all the same.
                    enum:
                    - AgentSawNothing
                    - OneNodeANamespace
                    type: string
              strike:
                description: The last node on which this job failed before it made progress on other nodes.
                required: &id006
                - node
                - job
                - workload
                - class
                - time
                - until
                type: object
                properties:
                  node:
                    description: The name of the node on which the job failed.
                    type: string
                  job:
                    description: The job that failed on the node and then got further on other nodes, as namespace/name.
                    type: string
                  workload:
                    description: A digest of the job's image and command. Jobs with the same digest count as one
                      strike.
                    type: string
                  class:
                    description: The class of the job's failure on the node.
                    enum: *id002
                    type: string
                  time:
                    description: The time at which the job failed on the node.
                    format: date-time
                    type: string
                  until:
                    description: The time at which the strike expires.
                    format: date-time
                    type: string
              checkpointLocation:
                description: The volume and folder that this job holds. No other job in the namespace starts on
                  them.
                type: string
              trainerUser:
                description: The UID of the trainer's image, or of the checkpoints' owner. Helpers take it where
                  the template names none.
                type: integer
              progress:
                description: The furthest good checkpoint so far. A checkpoint that passes it renews the budget
                  of restarts.
                required:
                - folder
                - attempt
                type: object
                properties:
                  folder:
                    description: The spec.checkpoint.path that this record is about.
                    type: string
                  step:
                    description: The highest step of any good checkpoint so far.
                    type: integer
                  digest:
                    description: A digest of that checkpoint. Where checkpoints record no step, a different digest
                      counts as progress.
                    type: string
                  attempt:
                    description: The attempt that saved that checkpoint, or 0 if it was there before the job began.
                    type: integer
              budget:
                description: Counts of the failures since the last progress. These fields are the controller's own,
                  and may change.
                type: object
                properties:
                  failures:
                    description: The number of failures of any kind since the last progress. It sets the back-off.
                    type: integer
                  counted:
                    description: The number of failures that count towards spec.healing.maxRestarts.
                    type: integer
                  excused:
                    description: The number of hardware faults and lost nodes that were not counted.
                    type: integer
                  userErrors:
                    description: The fingerprints of the user errors that have had their one retry.
                    items:
                      type: string
                    type: array
                  repeats:
                    additionalProperties:
                      type: integer
                    description: The number of failures of each class.
                    type: object
                  kills:
                    description: The number of failures that were a SIGKILL with no reason given.
                    type: integer
                  unexplained:
                    description: The fingerprint of each Unknown failure that was an exception in the program.
                    items:
                      type: string
                    type: array
                  trial:
                    description: The last remedy that set variables. It is taken back if it seems to cause a failure.
                    required:
                    - class
                    - roles
                    - variables
                    type: object
                    properties:
                      class:
                        description: The class of failure that the remedy was meant to cure.
                        enum: *id002
                        type: string
                      roles:
                        description: The roles that were given the variables.
                        items:
                          type: string
                        type: array
                      variables:
                        additionalProperties:
                          type: string
                        description: The variables that the remedy set, with their values.
                        type: object
                      replaced:
                        additionalProperties:
                          type: string
                        description: The overrides that those variables had before the remedy.
                        type: object
                  refused:
                    additionalProperties:
                      type: string
                    description: Variables that were taken back because an error named them. No remedy sets these
                      values again.
                    type: object
                  doubted:
                    additionalProperties:
                      type: string
                    description: Variables that were taken back because a new failure followed them. They return
                      only as a last resort.
                    type: object
                  inPlace:
                    description: The number of restarts in place since the last progress, or since every pod was
                      last replaced.
                    type: integer
              gang:
                description: The pods of the current attempt. These fields are the controller's own, and may change.
                required:
                - replicas
                - trainer
                - generation
                type: object
                properties:
                  name:
                    description: The role's name.
                    type: string
                  replicas:
                    description: The number of the role's pods.
                    type: integer
                  trainer:
                    description: The name of the container whose exit decides whether a pod of the role has succeeded.
                    type: string
                  decidesSuccess:
                    description: Whether the job succeeds once all pods of this role have.
                    type: boolean
                  written:
                    additionalProperties:
                      type: string
                    description: Digests of the template's settings that remedies may change. They show which settings
                      an edit touches.
                    type: object
                  finished:
                    description: The indexes of the role's pods that have succeeded while other pods still run.
                    items:
                      type: integer
                    type: array
                  supervised:
                    description: Whether the role's trainers run under the supervisor.
                    type: boolean
                  inPlace:
                    description: Whether the role's pods outlive a failed trainer, so that it can be restarted in
                      place.
                    type: boolean
                  createdIn:
                    description: The attempt for which the role's pods were created, which ends their names. It
                      is absent if that is this one.
                    type: integer
                  replacements:
                    additionalProperties:
                      type: string
                    description: The end of the name of each pod that has since taken another's place, by its index.
                    type: object
                  sharedMemory:
                    description: The override of /dev/shm that the role's pods were created with.
                    type: string
                  overridden:
                    description: The names of the role's other overrides. A pod may have been created with them,
                      so it cannot outlive one.
                    items:
                      type: string
                    type: array
                  generation:
                    description: The metadata.generation of the spec that every pod of the attempt is made from.
                    type: integer
                  roles:
                    description: The roles other than the workers.
                    items:
                      required:
                      - replicas
                      - trainer
                      type: object
                      properties:
                        name:
                          description: The role's name.
                          type: string
                        replicas:
                          description: The number of the role's pods.
                          type: integer
                        trainer:
                          description: The name of the container whose exit decides whether a pod of the role has
                            succeeded.
                          type: string
                        decidesSuccess:
                          description: Whether the job succeeds once all pods of this role have.
                          type: boolean
                        written:
                          additionalProperties:
                            type: string
                          description: Digests of the template's settings that remedies may change. They show which
                            settings an edit touches.
                          type: object
                        finished:
                          description: The indexes of the role's pods that have succeeded while other pods still
                            run.
                          items:
                            type: integer
                          type: array
                        supervised:
                          description: Whether the role's trainers run under the supervisor.
                          type: boolean
                        inPlace:
                          description: Whether the role's pods outlive a failed trainer, so that it can be restarted
                            in place.
                          type: boolean
                        createdIn:
                          description: The attempt for which the role's pods were created, which ends their names.
                            It is absent if that is this one.
                          type: integer
                        replacements:
                          additionalProperties:
                            type: string
                          description: The end of the name of each pod that has since taken another's place, by
                            its index.
                          type: object
                        sharedMemory:
                          description: The override of /dev/shm that the role's pods were created with.
                          type: string
                        overridden:
                          description: The names of the role's other overrides. A pod may have been created with
                            them, so it cannot outlive one.
                          items:
                            type: string
                          type: array
                    type: array
                  group:
                    description: The object by which a queue or a gang scheduler knows the attempt's pods, until
                      it has been deleted.
                    required:
                    - apiVersion
                    - resource
                    - name
                    type: object
                    properties:
                      apiVersion:
                        description: The API group and version of the PodGroup or Workload.
                        type: string
                      resource:
                        description: The resource's plural name, such as podgroups.
                        type: string
                      name:
                        description: The name of the PodGroup or Workload.
                        type: string
                  folder:
                    description: The spec.checkpoint.path that the attempt saves to.
                    type: string
                  resumedStamp:
                    description: Identifies the version of the checkpoint that the attempt was given, since a name
                      such as last.pt is reused.
                    type: string
                  newestNs:
                    description: The latest modification time, in nanoseconds, of any checkpoint before the attempt.
                      It saved any later one.
                    type: integer
                  seesOpens:
                    description: Whether the sidecar has seen the trainer save, and so would have seen it open any
                      checkpoint.
                    type: boolean
                  unbuffered:
                    description: Whether the pods were created with spec.healing.hang.after set, so that their output
                      is not buffered.
                    type: boolean
                  strike:
                    description: The strike that the last failure's node gets if this attempt makes progress on
                      other nodes.
                    required: *id006
                    type: object
                    properties:
                      node:
                        description: The name of the node on which the job failed.
                        type: string
                      job:
                        description: The job that failed on the node and then got further on other nodes, as namespace/name.
                        type: string
                      workload:
                        description: A digest of the job's image and command. Jobs with the same digest count as
                          one strike.
                        type: string
                      class:
                        description: The class of the job's failure on the node.
                        enum: *id002
                        type: string
                      time:
                        description: The time at which the job failed on the node.
                        format: date-time
                        type: string
                      until:
                        description: The time at which the strike expires.
                        format: date-time
                        type: string
                  sidecar:
                    description: Whether worker 0 has the checkpoint sidecar.
                    type: boolean
                  readers:
                    description: The number of workers, from worker 0 on, that have the sidecar if worker 0 has.
                    type: integer
                  sidecarUser:
                    description: The status.trainerUser that the sidecar was created with.
                    type: integer
                  spares:
                    description: The number of spare pods that the attempt is to have.
                    type: integer
                  sparesCreatedAt:
                    description: When spare pods were last asked for.
                    format: date-time
                    type: string
                  follows:
                    description: The fingerprint of the failure after which this attempt was restarted in place.
                    type: string
                  launched:
                    description: Whether every pod has been created. From then on, a missing pod ends the attempt.
                    type: boolean
                  runningSince:
                    description: When every trainer was first seen to have started.
                    format: date-time
                    type: string
                  heardFrom:
                    description: The pod whose output last showed progress. It is absent during start-up.
                    type: string
                  usualStepSeconds:
                    description: How long a step took before the job slowed. It is present only while the job is
                      straggling.
                    type: number
                  failingSince:
                    description: When a failure was first seen, while the other pods are given a moment to show
                      its cause.
                    format: date-time
                    type: string
                  finishedAt:
                    description: When the pods that decide success had all finished. A helper pod then checks their
                      last save.
                    format: date-time
                    type: string
                  stoppingSince:
                    description: When trainmedic began to hold its stop of the pods back for a save in progress.
                    format: date-time
                    type: string
              recovery:
                description: The work towards the next attempt, between attempts. These fields are the controller's
                  own, and may change.
                type: object
                properties:
                  cause:
                    description: The failure that is being recovered from, if any.
                    required:
                    - class
                    - fingerprint
                    type: object
                    properties:
                      class:
                        description: The class of the failure.
                        enum: *id002
                        type: string
                      fingerprint:
                        description: A digest of the error, which is equal when the same error recurs.
                        type: string
                      signature:
                        description: The name of the signature, rule or pod status that decided the class.
                        type: string
                      role:
                        description: The role of the pod that failed first. Remedies apply to that role.
                        type: string
                      reported:
                        description: Whether the class rests on what Kubernetes reported, and not on the job's own
                          log or exit code.
                        type: boolean
                      initContainer:
                        description: The name of the container that failed, if that was not the trainer.
                        type: string
                      partlyPlaced:
                        description: Whether the workers gave up waiting for a pod that had not started.
                        type: boolean
                      confirmed:
                        description: Whether the node's agent or a helper pod found the hardware fault, and not
                          only the job's log.
                        type: boolean
                      fromJobRule:
                        description: Whether one of spec.healing.rules decided the class.
                        type: boolean
                      killed:
                        description: Whether the trainer got SIGKILL with no reason from its log or from Kubernetes.
                        type: boolean
                      raised:
                        description: Whether the program itself raised the error, which says more than an exit code
                          or a launcher's summary.
                        type: boolean
                  remedied:
                    description: Whether a remedy has changed something, in which case the next attempt starts with
                      no back-off.
                    type: boolean
                  patched:
                    description: Whether the remedy changed status.overrides.
                    type: boolean
                  stop:
                    description: Why the job will stop, unless verification shows that the failed attempt made progress.
                    required: &id009
                    - reason
                    - message
                    type: object
                    properties:
                      reason:
                        description: The reason that the Failed condition will have.
                        type: string
                      message:
                        description: An explanation of the stop, for people.
                        type: string
                  deferred:
                    description: Whether the remedy is chosen only after verification, because it depends on whether
                      the job made progress.
                    type: boolean
                  distrusted:
                    description: The version of a checkpoint that has led to this failure twice, and that helper
                      pods are to pass over.
                    type: string
                  didNotResume:
                    description: The evidence that the trainer did not resume. The job stops once its checkpoint
                      is back in place.
                    type: string
                  damageFound:
                    description: Whether verification has passed over a damaged checkpoint.
                    type: boolean
                  edited:
                    description: The settings of the failed role that the user has changed since the failed attempt
                      began.
                    items:
                      type: string
                    type: array
                  notBefore:
                    description: When a gang that was only partly placed may try again.
                    format: date-time
                    type: string
                  withoutSidecar:
                    description: Whether the next attempt does without the sidecar, because the sidecar kept the
                      last one from starting.
                    type: boolean
                  withoutReaders:
                    description: Whether only worker 0 gets the sidecar in the next attempt, because the last one
                      may have lacked room.
                    type: boolean
                  withoutSupervisor:
                    description: Whether the next attempt does without the supervisor, because it kept the last
                      one from starting.
                    type: boolean
                  recreates:
                    description: Whether it has been decided to replace every pod.
                    type: boolean
                  whyNewPods:
                    description: Why the first pod that is not kept must go.
                    type: string
                  resizingSince:
                    description: When the kept pods were asked to take more memory.
                    format: date-time
                    type: string
                  withoutUserLookup:
                    description: Whether helper pods have stopped asking the trainer's image for its user, because
                      the image could not say.
                    type: boolean
                  helpersLeavePool:
                    description: Whether helper pods may run on other kinds of node, because the trainer's nodes
                      come only through its queue.
                    type: boolean
                  concluded:
                    description: Whether the plan is final, which it is once it is known whether the failed attempt
                      made progress.
                    type: boolean
                  generation:
                    description: The metadata.generation of the spec that has been found valid.
                    type: integer
                  verification:
                    description: How far the choice of a checkpoint has come.
                    type: object
                    properties:
                      helper:
                        description: The number of the current helper pod.
                        type: integer
                      failures:
                        description: The number of helper pods that gave no usable answer.
                        type: integer
                      notBefore:
                        description: The earliest time at which the next helper pod may start.
                        format: date-time
                        type: string
                      unconfirmed:
                        description: Damage that one helper pod has found, and that a second must confirm.
                        required:
                        - node
                        - digest
                        - rejected
                        type: object
                        properties:
                          node:
                            description: The node on which the helper pod ran.
                            type: string
                          digest:
                            description: A digest of all the damaged checkpoints that the helper pod read.
                            type: string
                          rejected:
                            description: The paths of the checkpoints that the helper pod found damaged.
                            items:
                              type: string
                            type: array
                          sightings:
                            description: What the helper pod read of each damaged checkpoint.
                            items:
                              required:
                              - path
                              - verdict
                              - stamp
                              - digest
                              type: object
                              properties:
                                path:
                                  description: The checkpoint's path, relative to spec.checkpoint.path.
                                  type: string
                                verdict:
                                  description: The verdict that the helper pod gave the checkpoint.
                                  enum: *id003
                                  type: string
                                stamp:
                                  description: A digest of the sizes and modification times of the checkpoint's
                                    files.
                                  type: string
                                digest:
                                  description: A digest of the bytes that the helper pod read.
                                  type: string
                            type: array
                      keepOff:
                        description: A node that may have misread the checkpoint. The current helper pod runs elsewhere,
                          if it can.
                        type: string
                      runOn:
                        description: The node on which the current helper pod must run.
                        type: string
                      awaitingProbe:
                        description: A helper pod's report, kept while another reads the same checkpoint on the
                          node that failed to load it.
                        type: string
                      setAside:
                        description: The damaged files that the rollback moves, relative to spec.checkpoint.path.
                        items:
                          type: string
                        type: array
                      into:
                        description: The folder under .trainmedic/rejected/ that the rollback moves files to. It
                          is set while a rollback is due.
                        type: string
                      putBack:
                        description: The folder of the kept copy that the rollback puts back, relative to spec.checkpoint.path.
                        type: string
                      more:
                        description: Whether there was more damage than one report could list, so that verification
                          follows the rollback again.
                        type: boolean
                      done:
                        description: Whether the checkpoint has been chosen, and any rollback applied.
                        type: boolean
                      chosen:
                        description: The checkpoint that the next attempt resumes from. It is absent for a start
                          from zero.
                        required: *id007
                        type: object
                        properties:
                          path:
                            description: The checkpoint's path, as the trainer sees it.
                            type: string
                          step:
                            description: The checkpoint's training step, where its contents or its name give one.
                            type: integer
                          verdict:
                            description: 'What a check found. Verified: every byte matches a checksum. Unchecked:
                              it is whole, but has no checksum.'
                            enum: *id003
                            type: string
                          resumeFrom:
                            description: The path that the framework's loader takes, where that differs from the
                              checkpoint's own.
                            type: string
                      stamp:
                        description: A digest of the sizes and modification times of the chosen checkpoint's files.
                        type: string
                      newestNs:
                        description: The latest modification time, in nanoseconds, of any checkpoint that the helper
                          pod saw.
                        type: integer
              runId:
                description: The spec.runId that this status is about.
                type: string
              activeSince:
                description: When the job was created, unsuspended or retried. spec.activeDeadlineSeconds counts
                  from here.
                format: date-time
                type: string
              startTime:
                description: When the first attempt was launched.
                format: date-time
                type: string
              completionTime:
                description: When the job succeeded or failed.
                format: date-time
                type: string
              suggested:
                additionalProperties:
                  type: object
                  properties:
                    memoryRequest:
                      description: The trainer's memory request.
                      type: string
                    memoryLimit:
                      description: The trainer's memory limit.
                      type: string
                    sharedMemory:
                      description: The size of the trainer's /dev/shm.
                      type: string
                    env:
                      additionalProperties:
                        type: string
                      description: The environment variables that remedies have set on the trainer.
                      type: object
                description: The changes that would cure the failures so far, for each role. None of them has been
                  applied.
                type: object
              ledger:
                description: What keeps a failure from being recorded twice. These fields are the controller's own,
                  and may change.
                type: object
                properties:
                  isHealing:
                    description: Whether trainmedic's orders start and stop the trainers. Otherwise the workload
                      is only observed.
                    type: boolean
                  members:
                    additionalProperties:
                      required: &id008
                      - name
                      - uid
                      type: object
                      properties:
                        name:
                          description: The pod's name.
                          type: string
                        uid:
                          description: The pod's UID.
                          type: string
                        restarts:
                          description: How often its kubelet had restarted the trainer's container.
                          type: integer
                        since:
                          description: The first attempt that ran in that container.
                          type: integer
                    description: The pods of the latest attempt that was healed, each by its ROLE/INDEX.
                    type: object
                  toDelete:
                    description: The UIDs of the pods that have turned out to need replacing.
                    items:
                      type: string
                    type: array
                  toExit:
                    description: The pod that is to fail, so that the workload's own policy acts where trainmedic
                      would stop.
                    required: *id008
                    type: object
                    properties:
                      name:
                        description: The pod's name.
                        type: string
                      uid:
                        description: The pod's UID.
                        type: string
                      restarts:
                        description: How often its kubelet had restarted the trainer's container.
                        type: integer
                      since:
                        description: The first attempt that ran in that container.
                        type: integer
                  stop:
                    description: Why trainmedic would have stopped a TrainingJob, until the next attempt starts.
                    required: *id009
                    type: object
                    properties:
                      reason:
                        description: The reason that the Failed condition will have.
                        type: string
                      message:
                        description: An explanation of the stop, for people.
                        type: string
                  waitingSince:
                    description: When the next attempt began to wait for a pod of the gang.
                    format: date-time
                    type: string
                  blockedSince:
                    description: When the next attempt began to wait for a helper pod that cannot start.
                    format: date-time
                    type: string
                  heldUpSince:
                    description: When a container of trainmedic's was first seen to keep a trainer from starting.
                    format: date-time
                    type: string
                  leftOut:
                    description: Why the webhook leaves this workload's pods alone from now on.
                    type: string
                  recorded:
                    description: Identifies the failures that the workload's pods still show, and that have been
                      dealt with.
                    items:
                      type: string
                    type: array
                  cutoff:
                    description: A container that began before this time was part of the last attempt that failed.
                    format: date-time
                    type: string
                  idleSince:
                    description: When the attempt was first seen to have no pod that runs or is about to.
                    format: date-time
                    type: string
                  failedSince:
                    description: When the workload was first seen to have failed, while its pods' failures are given
                      a moment to arrive.
                    format: date-time
                    type: string
        required:
        - spec
