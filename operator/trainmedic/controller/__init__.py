"""The operator's I/O. It observes the cluster for `lifecycle` and `quarantine`, and carries out what they decide.

A watch updates the cache, the cache enqueues the job or the nodes that the change concerns, and a reconciler runs.

    manager.py           wins the Lease, serves the probes, and starts everything else
    cache.py             holds what the watches have seen, and decides what to enqueue
    job_controller.py    reconciles one job
    cluster.py           gives the life cycle its reads and writes, from the next four modules and events.py
    pod_control.py       creates, halts and deletes pods and their groups
    pod_logs.py          reads trainers' logs
    remedy_records.py    keeps the remedies that have worked, for the next job
    sidecar_reports.py   reads what the sidecars have found
    quotas.py            reads ResourceQuotas and LimitRanges
    kept_logs.py         stores a failed pod's log in a ConfigMap
    node_controller.py   reconciles all nodes together
    node_writes.py       writes NodeHealths and taints, also for jobs and for the plugin
    node_events.py       says what a change of a node's status means, for Events and metrics
    workload_*.py        watch, hold and reconcile the workloads of other kinds, for `workloads`
    events.py            reads and posts Events
    metrics/             exports the Prometheus metrics
"""
