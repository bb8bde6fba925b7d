# Generated from operator/trainmedic/api by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodehealths.trainmedic.io
spec:
  group: trainmedic.io
  scope: Cluster
  names:
    kind: NodeHealth
    listKind: NodeHealthList
    singular: nodehealth
    plural: nodehealths
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: .status.state
    - name: Taint
      type: string
      jsonPath: .status.taint
    - name: Needs repair
      type: boolean
      jsonPath: .status.needsRepair
    - name: Reported
      type: date
      jsonPath: .report.time
    - name: Message
      type: string
      jsonPath: .status.message
    schema:
      openAPIV3Schema:
        description: A NodeHealth holds a node's findings and quarantine state. It has the node's name, and is deleted
          with it.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          report:
            description: The report holds what the node's agent has observed. The agent can write no other field.
            required:
            - time
            - bootId
            type: object
            properties:
              time:
                description: The time at which the agent last wrote the report. The agent writes on any change,
                  and every 5 minutes.
                format: date-time
                maxLength: 20
                pattern: ^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]Z$
                type: string
              bootId:
                description: The kernel's boot id, which changes at every reboot.
                maxLength: 128
                type: string
              sources:
                description: The sources that the agent reads, and how much of each can be observed on this node.
                items:
                  required:
                  - name
                  - coverage
                  type: object
                  properties:
                    name:
                      description: The name of the source that the agent reads.
                      enum: &id001
                      - NVML
                      - KernelLog
                      - EDAC
                      type: string
                    coverage:
                      description: The coverage says how much of the source the agent can read. Unobservable means
                        neither healthy nor faulty.
                      enum:
                      - Observed
                      - Partial
                      - Unobservable
                      type: string
                    message:
                      description: The message says what the agent cannot read, and why.
                      maxLength: 512
                      type: string
                maxItems: 8
                type: array
              findings:
                description: The last 64 findings, oldest first. A Fault that has not cleared is never dropped for
                  a newer Warning.
                items:
                  required:
                  - id
                  - time
                  - source
                  - severity
                  - class
                  - reason
                  - message
                  type: object
                  properties:
                    id:
                      description: The id stays the same for one fault across restarts of the agent. Each new fault
                        gets a new id.
                      maxLength: 128
                      type: string
                    time:
                      description: The time at which the error happened or, if that is unknown, at which the agent
                        first saw the error.
                      format: date-time
                      maxLength: 20
                      pattern: ^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]Z$
                      type: string
                    source:
                      description: The source in which the agent saw the error.
                      enum: *id001
                      type: string
                    severity:
                      description: A Fault quarantines the node. A Warning never does.
                      enum:
                      - Fault
                      - Warning
                      type: string
                    class:
                      description: The class of the error is GpuMemoryFault, GpuFault or HostMemoryFault.
                      enum:
                      - GpuFault
                      - GpuMemoryFault
                      - HostMemoryFault
                      type: string
                    reason:
                      description: The reason names the error in one word, such as UncorrectedECC.
                      maxLength: 128
                      type: string
                    message:
                      description: A description of the error for a person to read.
                      maxLength: 512
                      type: string
                    symptoms:
                      description: Every way in which the error showed, such as Xid48 and UncorrectedECC. The gravest
                        gives the class and reason.
                      items:
                        maxLength: 128
                        type: string
                      maxItems: 16
                      type: array
                    gpu:
                      description: The GPU that had the error.
                      required:
                      - pciAddress
                      type: object
                      properties:
                        uuid:
                          description: The GPU's UUID, which is absent only if the driver never gave one.
                          maxLength: 128
                          type: string
                        pciAddress:
                          description: The GPU's PCI address, such as 0000:3b:00.0.
                          maxLength: 128
                          type: string
                    xid:
                      description: The Xid or SXid code with which the driver reported the error.
                      maximum: 9007199254740991
                      minimum: 0
                      type: integer
                    dimm:
                      description: The label of the memory module that had the error.
                      maxLength: 128
                      type: string
                    permanent:
                      description: True if only a new card clears the fault.
                      type: boolean
                    clearedAt:
                      description: The time at which the agent saw that a reset, a reboot or a new card had ended
                        the fault.
                      format: date-time
                      maxLength: 20
                      pattern: ^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]Z$
                      type: string
                maxItems: 64
                type: array
              gpus:
                description: The GPUs that the agent has seen on the node, and expects to find again.
                items:
                  required:
                  - uuid
                  - pciAddress
                  type: object
                  properties:
                    uuid:
                      description: The GPU's UUID, which stays the same when the card moves to another slot.
                      maxLength: 128
                      type: string
                    pciAddress:
                      description: The PCI address at which the agent last saw the GPU.
                      maxLength: 128
                      type: string
                    absentSince:
                      description: The time at which the agent first found the GPU missing.
                      format: date-time
                      maxLength: 20
                      pattern: ^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]Z$
                      type: string
                    uncorrected:
                      description: The number of uncorrected ECC errors since the GPU's last reset.
                      maximum: 9007199254740991
                      minimum: 0
                      type: integer
                    lifetimeUncorrected:
                      description: The number of uncorrected ECC errors in the GPU's whole life.
                      maximum: 9007199254740991
                      minimum: 0
                      type: integer
                    corrected:
                      description: The baseline from which the agent measures the GPU's rate of corrected errors.
                      required: &id002
                      - count
                      - time
                      type: object
                      properties:
                        count:
                          description: The counter's value at the start of the period over which errors are counted.
                          maximum: 9007199254740991
                          minimum: 0
                          type: integer
                        time:
                          description: The start of the period over which errors are counted.
                          format: date-time
                          maxLength: 20
                          pattern: ^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]Z$
                          type: string
                maxItems: 64
                type: array
              memoryModules:
                description: The memory modules that have had errors since the node booted.
                items:
                  required:
                  - name
                  - uncorrected
                  - corrected
                  type: object
                  properties:
                    name:
                      description: The memory module's place in the EDAC tree, such as mc0/dimm3.
                      maxLength: 128
                      type: string
                    uncorrected:
                      description: The number of uncorrected errors on the memory module since the node booted.
                      maximum: 9007199254740991
                      minimum: 0
                      type: integer
                    corrected:
                      description: The baseline from which the agent measures the memory module's rate of corrected
                        errors.
                      required: *id002
                      type: object
                      properties:
                        count:
                          description: The counter's value at the start of the period over which errors are counted.
                          maximum: 9007199254740991
                          minimum: 0
                          type: integer
                        time:
                          description: The start of the period over which errors are counted.
                          format: date-time
                          maxLength: 20
                          pattern: ^(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]Z$
                          type: string
                maxItems: 256
                type: array
              kernelLogSequence:
                description: The sequence number of the last record of this boot's kernel log that the agent has
                  read.
                maximum: 9007199254740991
                minimum: 0
                type: integer
          status:
            description: The status holds what the controller has decided about the node.
            type: object
            properties:
              state:
                description: Quarantined or Retesting with faults, Suspect on jobs' word, Degraded if short of GPUs,
                  Untested in preflight.
                enum:
                - Healthy
                - Suspect
                - Quarantined
                - Retesting
                - Untested
                - Degraded
                type: string
              taint:
                description: The value of the taint that trainmedic has set on the node.
                enum: &id004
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
              changingTaint:
                description: True while trainmedic sets or removes the taint, so that a missing taint is not taken
                  for a person's release.
                type: boolean
              message:
                description: The reason why the node is tainted or not, and what happens next.
                type: string
              needsRepair:
                description: True if the node has failed a test and has not been rebooted since, or if it needs
                  replacing.
                type: boolean
              repair:
                description: The step of repair that the node needs, or has last had, in this quarantine.
                required:
                - action
                - reason
                type: object
                properties:
                  action:
                    description: The step that the repair has reached.
                    enum: &id003
                    - Reset
                    - Reboot
                    - Replace
                    type: string
                  reason:
                    description: The reason why this step is needed.
                    type: string
                  hardware:
                    description: The hardware that has been found faulty in this repair.
                    items:
                      description: A node's tests run in this order, since the test of host memory never has to
                        wait.
                      enum: &id005
                      - HostMemory
                      - GPUs
                      type: string
                    type: array
                  faults:
                    description: The ids of the faults that stood before the step was done.
                    items:
                      type: string
                    type: array
                  untilReplaced:
                    description: True if the step stays needed even when no fault stands, since no reading shows
                      what is wrong.
                    type: boolean
                  bootIds:
                    description: The ids of the boot in which the step was chosen. Another id shows a reboot.
                    items:
                      type: string
                    type: array
                  hardwareIds:
                    description: The UUIDs of the machine and its GPUs. One that gives way to another shows a replacement.
                    items:
                      type: string
                    type: array
                  waitingFor:
                    description: What keeps trainmedic from requesting the step. With Person, it is never requested.
                    enum:
                    - Taint
                    - Pods
                    - RateLimit
                    - Breaker
                    - Person
                    type: string
                  requestedAt:
                    description: The time at which trainmedic requested the step, by a Node condition and by the
                      chart's `repair`.
                    format: date-time
                    type: string
                  doneAt:
                    description: The time at which trainmedic saw that the step had been carried out.
                    format: date-time
                    type: string
                  outlastedAt:
                    description: The time at which the agent first read the hardware after the step, and still had
                      one of those faults.
                    format: date-time
                    type: string
              handover:
                description: What trainmedic has written for a repair system, as the chart's `repair` says.
                required:
                - action
                - requestedAt
                type: object
                properties:
                  action:
                    description: The step for which the node is handed over.
                    enum: *id003
                    type: string
                  requestedAt:
                    description: The time at which that step was requested.
                    format: date-time
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: The labels that trainmedic sets on the node.
                    type: object
                  earlierLabels:
                    additionalProperties:
                      type: string
                    description: The values that those labels had before, which are put back afterwards.
                    type: object
                  objectPath:
                    description: The API path of the object that trainmedic creates, and deletes afterwards.
                    type: string
                  done:
                    description: True once the node has been handed over, which then never happens again for this
                      request.
                    type: boolean
                  error:
                    description: The reason why the last try failed.
                    type: string
              suspicions:
                description: The hardware faults that jobs have reported on the node, oldest first. Each job has
                  at most one entry.
                items:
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
                      enum: *id004
                      type: string
                    evidence:
                      description: The lines that showed the fault. A NodeHealth leaves them out, since a job's
                        log stays in its namespace.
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
                      description: True if the same fault followed the job to another node, which shows that the
                        job is the cause.
                      type: boolean
                    misread:
                      description: True if a helper pod on the node read wrong bytes from an intact checkpoint.
                        No test ends such a suspicion.
                      type: boolean
                    confirmed:
                      description: Earlier releases set this field in place of `misread`. The field confirms no
                        fault.
                      type: boolean
                    overruled:
                      description: The reason, if any, why this suspicion does not make the node Suspect. The node
                        is tested all the same.
                      enum:
                      - AgentSawNothing
                      - OneNodeANamespace
                      type: string
                type: array
              strikes:
                description: The unrelated jobs that failed on the node and then got further on other nodes, oldest
                  first.
                items:
                  required:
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
                      enum: *id004
                      type: string
                    time:
                      description: The time at which the job failed on the node.
                      format: date-time
                      type: string
                    until:
                      description: The time at which the strike expires.
                      format: date-time
                      type: string
                type: array
              usualStrikes:
                description: The median number of strikes of the other nodes that have any. This node is tested
                  once it has three more.
                type: integer
              faults:
                description: The faults for which the node is quarantined, oldest first.
                items:
                  required:
                  - id
                  - time
                  - class
                  - message
                  type: object
                  properties:
                    id:
                      description: The id of the agent's finding, the pod whose test the node failed, or another
                        agent's condition with its time.
                      type: string
                    time:
                      description: The time at which the fault happened.
                      format: date-time
                      type: string
                    class:
                      description: The class of the fault, which says what hardware failed.
                      enum: *id004
                      type: string
                    message:
                      description: A description of the fault for a person to read.
                      type: string
                    source:
                      description: The source in which the agent saw the fault. The field is absent if the agent
                        did not find the fault.
                      enum: *id001
                      type: string
                    condition:
                      description: The type of the Node condition in which another agent reported the fault. Such
                        a fault is not confirmed.
                      type: string
                    gpu:
                      description: The UUID of the GPU that has the fault.
                      type: string
                    needs:
                      description: The lightest repair that can end the fault. Only the agent's finding or a failed
                        test has one.
                      enum: *id003
                      type: string
                    bootIds:
                      description: The ids that the agent and the kubelet give to the last boot in which the fault
                        was known to be present.
                      items:
                        type: string
                      type: array
                    clearedAt:
                      description: The time at which trainmedic learnt that a reset, a reboot or a new card had
                        ended the fault.
                      format: date-time
                      type: string
                type: array
              retest:
                description: The latest test of the node.
                required:
                - attempt
                - pod
                - startedAt
                type: object
                properties:
                  attempt:
                    description: The number of this try at the test. The count starts from 1 in each quarantine,
                      and after each verdict.
                    type: integer
                  hardware:
                    description: The hardware under test.
                    enum: *id005
                    type: string
                  cause:
                    description: 'The reason for the test: a person''s request, a fault that has cleared, a new
                      boot, or the word of jobs.'
                    enum: &id006
                    - Request
                    - Fault
                    - Preflight
                    - Accusation
                    type: string
                  gpus:
                    description: The number of GPUs that the built-in GPU test asks for, which is all that the node
                      has.
                    type: integer
                  pod:
                    description: The name of the test's pod, in the controller's namespace. The pod is deleted once
                      there is a result.
                    type: string
                  podCreated:
                    description: True once the controller has seen the pod, which is then never created again.
                    type: boolean
                  waiting:
                    description: True while the pod cannot be scheduled, as when other pods hold the GPUs.
                    type: boolean
                  progress:
                    description: The percentage that a built-in test has done. It is read only for a test that a
                      person has requested.
                    type: integer
                  startedAt:
                    description: The time at which this try at the test began.
                    format: date-time
                    type: string
                  bootIds:
                    description: The ids that the agent and the kubelet give to the boot in which the test began.
                    items:
                      type: string
                    type: array
                  result:
                    description: The result, which is absent while the test runs. NotRun and Voided say nothing
                      of the node, and are retried.
                    enum: &id007
                    - Passed
                    - Failed
                    - NotRun
                    - Voided
                    type: string
                  message:
                    description: The test's output, or the reason why the test did not count.
                    type: string
                  retryAt:
                    description: The earliest time at which the next test may begin.
                    format: date-time
                    type: string
              passedTests:
                additionalProperties:
                  format: date-time
                  type: string
                description: For GPUs and for HostMemory, the start of the last test that the node has passed. A
                  fault voids them all.
                type: object
              testResults:
                description: The node's last 20 test results, oldest first. Of one test's NotRun results in a row,
                  the last is kept.
                items:
                  required:
                  - hardware
                  - cause
                  - result
                  - startedAt
                  - endedAt
                  type: object
                  properties:
                    hardware:
                      description: The hardware that was tested.
                      enum: *id005
                      type: string
                    cause:
                      description: The reason for the test.
                      enum: *id006
                      type: string
                    result:
                      description: The result of the test.
                      enum: *id007
                      type: string
                    startedAt:
                      description: The time at which the test began.
                      format: date-time
                      type: string
                    endedAt:
                      description: The time at which the test ended.
                      format: date-time
                      type: string
                    message:
                      description: What the test covered or found, or the reason why it could not run.
                      type: string
                type: array
              testRequest:
                description: '`trainmedic test` sets this field, and the controller removes it once every test has
                  a result.'
                required:
                - hardware
                type: object
                properties:
                  hardware:
                    description: The hardware that is still to be tested. An empty list asks for all that the node
                      has.
                    items:
                      description: A node's tests run in this order, since the test of host memory never has to
                        wait.
                      enum: *id005
                      type: string
                    type: array
                  acceptedAt:
                    description: The time at which the controller took the request up.
                    format: date-time
                    type: string
              preflight:
                description: The state of the node's preflight, if the chart turns that on.
                required:
                - bootId
                type: object
                properties:
                  bootId:
                    description: The kubelet's id of the node's latest boot.
                    type: string
                  untested:
                    description: The hardware that has yet to pass a test in this boot. GPUs stay listed on a node
                      that has none.
                    items:
                      description: A node's tests run in this order, since the test of host memory never has to
                        wait.
                      enum: *id005
                      type: string
                    type: array
              quarantines:
                description: The times at which the node's recent quarantines began.
                items:
                  format: date-time
                  type: string
                type: array
              releaseRequested:
                description: '`trainmedic release` sets this field, and the controller unsets it once the request
                  is handled.'
                type: boolean
              releasedAt:
                description: The time of the node's last release. Suspicions and strikes from before that time no
                  longer count.
                format: date-time
                type: string
              releaseReason:
                description: The cause of the node's last release.
                enum:
                - TaintRemoved
                - Requested
                - RetestPassed
                type: string
              releasedFaults:
                description: The ids of the faults that a release has covered. These faults never quarantine the
                  node again.
                items:
                  type: string
                type: array
