"""Heals a workload whose label says Heal, with the life cycle's own handlers. Its owner still makes every pod.

The webhook puts the supervisor into each new pod, which then waits for an order. A failed trainer's container holds,
so the owner sees nothing of a restart in place. A pod that must be replaced is deleted, and the owner makes the next.
Where a TrainingJob would stop, one pod is told to exit, and the owner's own policy decides.

Whenever that cannot work, every pod is released to run as it was written, and the workload is only observed.

    gangs.py      one adapter for each kind: how many pods each role has, and how many the owner would replace
    plan.py       reads the annotations, and says what keeps a workload from being healed
    injection.py  what the webhook puts into a pod
    run.py        what one reconcile knows, with the owner's pods in the shape of a TrainingJob's
    pods.py       which pods are kept, which must go, and which make up the next attempt
    machine.py    takes a workload over, waits for its owner, and hands it back
"""
