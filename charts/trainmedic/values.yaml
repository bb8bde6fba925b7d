# The comment above each key is its entry in docs/reference/values.md. Run `make generate` after an edit.

# These Secrets are used to pull trainmedic's image, for example `[{name: registry}]`. Every pod that runs the image
# gets them, so each Secret must exist in the release's namespace, in the agent's, and in every namespace that has jobs.
imagePullSecrets: []
# trainmedic runs only the jobs in these namespaces, each of which must exist. An empty list means all namespaces. With
# a list, the controller has no rights to pods or jobs elsewhere, except for the pods that test nodes.
watchNamespaces: []
# These failure rules apply to every job. They are written like a job's `healing.rules`, and are tried after the job's
# own. Unlike a job's rules, they may taint a node. If RE2 refuses a pattern, the controller does not start, and its log
# names the pattern.
rules: []
# These labels of jobs, such as `[owner]`, are put on each job's metrics and alerts, as `label_owner`. See
# docs/tasks/monitoring.md.
jobLabels: []
# The controller and the agent log messages of this level and above.
logLevel: info
# The controller and the agent write their logs as one JSON object a line, or as plain text.
logFormat: json

# This many controller pods run, on different nodes where possible. One leads and the others stand by. With 0, jobs keep
# running but are not healed.
replicas: 2
# Each controller pod has these requests and limits.
resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 1Gi}
# The controller's pods run only on nodes that have these labels.
nodeSelector: {}
# The controller's pods have these tolerations.
tolerations: []
# The controller's pods have this affinity, in addition to being spread over nodes.
affinity: {}
# The controller's pods have this PriorityClass. Choose one above that of training jobs, or they may preempt the
# controller.
priorityClassName: ""
# These labels are added to the controller's pods. They cannot replace the chart's own labels.
podLabels: {}
# These annotations are added to the controller's pods.
podAnnotations: {}

# One image serves the controller, the agent, helper pods, sidecars, supervisors and re-tests.
image:
  # trainmedic's image is pulled from this repository. The default is the name that `make image` gives it.
  repository: localhost/trainmedic
  # This is the tag of trainmedic's image. Quote a tag that looks like a number, since YAML would change `1.10`,
  # `0123456` or `123e4`.
  tag: dev
  # Every container that runs trainmedic's image has this pull policy.
  pullPolicy: IfNotPresent

# Jobs, JobSets and other workloads are observed or healed if their namespace or their pod template has the label
# `trainmedic.io/healing`. See docs/tasks/workloads.md.
workloads:
  # If this is false, only TrainingJobs are served, and the controller has no right to read other kinds or namespaces.
  enabled: true
  # Each entry adds a kind of workload, or replaces a built-in one, and lets the controller `get` that kind.
  kinds: []

# These settings apply to every job that does not have its own.
jobDefaults:
  # These are written like a job's `healing`, for example `{maxRestarts: 10, limits: {sharedMemory: 8Gi}}`. They become
  # the defaults of the TrainingJob CRD, which the chart must therefore install, and they apply to workloads that are healed.
  healing: {}

# The webhook puts the supervisor into the pods whose label says `Heal`, and refuses a TrainingJob that could never run.
webhook:
  # If this is false, other workloads are only observed, and a mistake in a TrainingJob shows only in its status.
  enabled: true

# These values decide when a node is taken out of service, and how it comes back. See docs/concepts/nodes.md.
quarantine:
  # The mode decides what evidence may taint a node. With `Suspected`, a hardware error in a job's log is enough. With
  # `Confirmed`, the agent must report a fault, or the node must fail a re-test. With `Off`, or with no value, no node
  # is tainted.
  mode: Suspected
  # At most this many nodes are tainted at once. Give a number, or a percentage of all nodes, which always allows at
  # least one.
  maxNodes: 10%
  # When a job's failure is the only evidence against a node, the node is tainted for this long, or until it passes a
  # test of that hardware. That job avoids the node for this long.
  suspectTTL: 24h
  # A node that has a confirmed fault more often than this within `quarantine.returnWindow` needs replacing, and stays
  # out of service.
  maxReturns: 2
  # A node's quarantines count towards `quarantine.maxReturns` for this long.
  returnWindow: 168h
  # The taint has this key. Choose the second for a Cluster Autoscaler whose flags you cannot set. See
  # docs/tasks/sharing.md.
  taintKey: trainmedic.io/unhealthy
  # These conditions, which other agents set on a Node, quarantine it for as long as they last. Each entry has a `type`.
  # It may have the `status` that is bad ("True"), a `class` (`GpuFault`), and `ignoreReasons`. The defaults are those of
  # EKS's monitoring agent, node-problem-detector, GKE's device plugin and NVSentinel.
  conditions:
    - type: AcceleratedHardwareReady
      status: "False"
      ignoreReasons: [DCGMError, DCGMHealthCode122, FabricManagerNotRunning]
    - {type: CperHardwareErrorFatal, class: HostMemoryFault}
    - {type: XidCriticalError}
    - {type: GpuMemWatch, class: GpuMemoryFault}
    - {type: GpuSmWatch}
    - {type: GpuPcieWatch}
    - {type: GpuNvlinkWatch}
    - {type: GpuNvswitchFatalWatch}
    - {type: SysLogsXIDError}
    - {type: SysLogsSXIDError}
    - {type: SysLogsGPUFallenOff}
  # A pod tests a node that jobs' failures point to, a quarantined node whose fault has cleared, and a node that a person
  # asks about. See docs/concepts/node-tests.md.
  retest:
    # If this is false, no node is tested, and only a person can release a quarantined node.
    enabled: true
    # A test is given up once it has run for this long.
    timeout: 1h
    # The test of host memory takes most of what is free, and never more than this. Give a quantity, or a percentage of
    # the node's allocatable memory.
    memory: 90%
    # If this is false, the built-in test of GPUs is not used. It cannot run on cards older than Turing, or on drivers
    # older than CUDA 12.
    gpus: true
    # The built-in test of GPUs has this RuntimeClass. Set it, for example to `nvidia`, if your GPU pods need one.
    runtimeClassName: ""
    # A pod with this spec, such as a DCGM diagnostic, runs in place of the built-in test of GPUs if it requests any, and
    # otherwise in place of the test of host memory. It passes by exiting 0.
    podSpec: {}

# Preflight tests new and rebooted nodes before they take trainmedic's jobs. See docs/concepts/node-tests.md.
preflight:
  # If this is true, trainmedic's jobs keep off such a node until it has passed. Other pods are not held.
  enabled: false
  # Only the Linux nodes that have these labels get a preflight.
  nodeSelector: {}

# A confirmed fault always sets a condition on the Node, within the limits below. These values can also hand the node
# over to a repair system, which may destroy it. See docs/concepts/repair.md.
repair:
  # If this is true, a node is handed over as the preset and the three steps say.
  enabled: false
  # A preset fills in the steps for one repair system. A step that you give replaces the preset's.
  preset: ""
  # This says how a GPU reset is requested: by `labels` on the node, or by an `object` with its `plural`. Without it,
  # repairs begin with a reboot.
  reset: {}
  # This says how a reboot is requested, in the same way.
  reboot: {}
  # This says how a replacement is requested, in the same way or by `deleteNodeClaim: true`.
  replace: {}
  # If this is true, a replacement is requested where a reboot would be next. The preset `Karpenter` implies it, unless
  # you give a `reboot`.
  skipReboot: false
  # A reboot is requested if no reset has been seen this long after its request.
  resetTimeout: 10m
  # This is the rate limit. At most this many nodes begin a repair within an hour.
  maxPerHour: 4
  # This is the breaker. At most this many nodes begin a repair within `repair.window`, even if they have since been
  # replaced. Give a number, or a percentage of all nodes, which always allows at least two.
  maxNodes: 10%
  # A node counts towards `repair.maxNodes` for this long.
  window: 24h

# Helper pods verify a job's checkpoints before each attempt. See docs/concepts/checkpoints.md.
helper:
  # A helper pod may run for this long.
  timeout: 1h
  # Each helper pod has these requests and limits. They count towards the quota of the job's namespace, and are adjusted
  # to fit its LimitRanges.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {cpu: 2, memory: 512Mi}

# The sidecar is a container in a job's workers, which checks each new checkpoint and records its digests.
sidecar:
  # If this is false, jobs get no sidecar, from their next attempt on.
  enabled: true
  # The controller reads each sidecar's report at this interval.
  pollInterval: 30s
  # Each sidecar reads at most this many MB/s while its trainer runs. With 0 there is no cap.
  maxBandwidth: 500
  # Each sidecar has these requests and limits. In a pod of the Guaranteed class, the limits also serve as the requests.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {cpu: 500m, memory: 192Mi}

# The supervisor runs in each trainer's container, and restarts the trainer in place. See docs/concepts/supervisor.md.
supervisor:
  # If this is false, new pods get no supervisor, and every restart recreates them.
  enabled: true
  # No job is stalled, or restarted for a hang that it set no limit for, before it has been silent for this long. The
  # supervisor's other times follow from it. Shorten it only for tests. See docs/concepts/hangs.md.
  stalledAfter: 5m
  # A job is straggling once its steps have been a tenth slower than usual for this long.
  stragglingAfter: 5m

# The agent is a DaemonSet that watches each node's GPUs and memory. It is privileged, and takes no GPU. See
# docs/reference/agent.md.
agent:
  # If this is false, the agent is not installed. A node's faults are then known only from jobs' logs, and from
  # checkpoints that the node misreads.
  enabled: true
  # The agent runs in this namespace, which must exist and admit privileged pods. The default is the release's
  # namespace. If the namespace's Pod Security label would refuse the agent's pods, the agent is not installed.
  namespace: ""
  # The agent's pods have this RuntimeClass, such as `nvidia`, so that the container runtime supplies the driver's
  # library. You do not need one if the library is under `agent.driverRoots`.
  runtimeClassName: ""
  # The agent looks for `libnvidia-ml.so.1` under these folders of the host. The defaults cover the GPU Operator's
  # driver, GKE's driver, and a driver installed on the host.
  driverRoots: [/run/nvidia/driver, /home/kubernetes/bin/nvidia, /]
  # The agent mounts the host's root with this propagation. Use `None` where the root is not a shared mount, as on
  # Docker Desktop.
  mountPropagation: HostToContainer
  # This map changes what the agent makes of an Xid code: `Fault`, `Warning` or `Ignore`. An example is `{"74": Fault}`.
  # A code that applications cause cannot be made a fault.
  xids: {}
  # This map changes what the agent makes of an NVSwitch SXid code: `Fault`, `Warning` or `Ignore`.
  sxids: {}
  # Before Kubernetes 1.30, nothing can keep one node's agent from reporting a fault on another node, so the agent is
  # not installed there. Set this to true to install it anyway.
  allowUnconfined: false
  # These arguments are added to the command `trainmedic agent`. The host's files are under `/host`, and `$(NODE_NAME)`
  # is expanded.
  extraArgs: []
  # These environment variables are added to the agent's container.
  extraEnv: []
  # Each agent pod has these requests and limits.
  resources:
    requests: {cpu: 10m, memory: 80Mi}
    limits: {memory: 256Mi}
  # The agent runs only on Linux nodes that have these labels. It tolerates every taint.
  nodeSelector: {}
  # The agent's pods have this affinity. Use it for a choice of nodes that `agent.nodeSelector` cannot express.
  affinity: {}
  # The agent's pods have this PriorityClass. Choose one above that of training jobs, so that the agent finds room on a
  # full node.
  priorityClassName: ""
  # These labels are added to the agent's pods. They cannot replace the chart's own labels.
  podLabels: {}
  # These annotations are added to the agent's pods.
  podAnnotations: {}

# The CRDs define TrainingJob, WatchedJob and NodeHealth. Neither Helm nor Argo CD deletes them.
crds:
  # The chart installs and upgrades the CRDs, unless they have another owner. If you set this to false, run `kubectl
  # apply -f crds/` yourself.
  install: true

# The chart creates ClusterRoles for the people who use trainmedic. See docs/concepts/security.md.
rbac:
  # If this is true, Kubernetes' `view` role may read TrainingJobs and WatchedJobs. Its `edit` and `admin` roles may
  # also write TrainingJobs, but never their status.
  aggregate: true

# A PodDisruptionBudget limits how many controller pods a drain may evict at once.
podDisruptionBudget:
  # If this is true, a drain evicts one controller pod at a time. With one replica no budget is created, so a drain
  # never waits.
  enabled: true

# NetworkPolicies can limit the traffic of the controller and the agent. They do not affect jobs' pods.
networkPolicy:
  # If this is true, the controller and the agent can reach only DNS and the API server, and only
  # `networkPolicy.metricsFrom` can read the controller's metrics. Any pod can reach the webhook, and the port that
  # supervisors call. Your network plugin must enforce NetworkPolicies.
  enabled: false
  # These peers may read the controller's `/metrics`. An empty list admits nobody. An example is `[{namespaceSelector:
  # {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]`.
  metricsFrom: []
  # The controller and the agent may reach the API server at these addresses, for example `[{ipBlock: {cidr:
  # 10.0.0.0/28}}]`. An empty list allows any address.
  apiServer: []
  # The controller and the agent may reach the API server on these ports. `kubectl get endpointslices -n default` shows
  # the API server's addresses and ports.
  apiServerPorts: [443, 6443]

# A ServiceMonitor tells the Prometheus operator to scrape the controllers. See docs/tasks/monitoring.md.
serviceMonitor:
  # If this is true, the chart creates the ServiceMonitor. The Prometheus operator's CRDs must be installed.
  enabled: false
  # Prometheus scrapes the controllers at this interval.
  interval: 30s
  # These labels are added to the ServiceMonitor, so that your Prometheus selects it.
  labels: {}

# A PrometheusRule gives trainmedic's alerts to the Prometheus operator.
prometheusRule:
  # If this is true, the chart creates the PrometheusRule. The Prometheus operator's CRDs must be installed.
  enabled: false
  # These labels are added to the PrometheusRule, so that your Prometheus selects it.
  labels: {}
  # These labels are added to every alert, for example to route it to a team.
  alertLabels: {}
  # The alerts with these names are left out.
  disabled: []
  # Each alert links to its runbook under this URL. Set it to where you publish docs/tasks/runbooks.md.
  runbookUrl: ""
  # The alert `TrainmedicCheckpointStale` fires when a running job has saved no good checkpoint for this long.
  checkpointStaleAfter: 3h

# The chart can put trainmedic's dashboard in a ConfigMap, for Grafana's sidecar to load.
grafanaDashboard:
  # If this is true, the chart creates the dashboard's ConfigMap.
  enabled: false
  # The dashboard's ConfigMap is created in this namespace, which Grafana's sidecar must watch. The default is the
  # release's namespace.
  namespace: ""
  # The dashboard's ConfigMap has these labels, by which Grafana's sidecar finds it.
  labels: {grafana_dashboard: "1"}
