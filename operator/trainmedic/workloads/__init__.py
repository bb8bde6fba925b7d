"""Observes workloads that other controllers run, such as Jobs and JobSets. It decides, and knows no API client.

    kinds.py      the table of kinds, and which workload a pod belongs to
    reading.py    what a workload's own object says: its roles' templates, and whether it has ended
    trainjob.py   how a cure is written into a TrainJob, which holds no pod template
    members.py    what the watches have shown of one pod, including the failures that its owner has since erased
    run.py        what one reconcile of one workload knows
    machine.py    follows the owner's attempts, and keeps the record's phase and history
    failures.py   groups pods' failures into incidents, and has the life cycle diagnose each

Nothing here can change a workload or its pods: the only thing that it asks of the cluster is logs.
"""
