"""A TrainingJob's state machine. It decides what happens next, and knows no API client.

state.py names the states and the transitions. machine.py has `reconcile`, which picks a state and runs its handler from
states/. A handler changes the one draft status in its `JobRun` (context.py), and reaches the cluster only through the
interfaces of ports.py. The controller then stores the draft, and only afterwards stops any pod.

The handlers share these modules:

    gang.py               what an attempt's pods amount to: finished, failed or still running
    unplaced_pods.py      which nodes a waiting pod could use, but for preflight or withdrawn GPUs
    planning.py           puts the plan from `healing` into status
    remembered.py         gives a first attempt the remedies that worked for a like job
    helper_pods.py        runs the pods that read or change the checkpoint folder
    checkpoint_status.py  what status says of checkpoints: the newest, any risk, and whether the trainer resumed
    rejected_saves.py     whether the trainer has loaded a rejected save that could not be moved
    node_attribution.py   what a job holds against a node
    history.py            attempts, time lost, and whether remedies worked

workloads/healing runs the same handlers on pods that another controller makes. It overrides some methods of `JobRun`,
and registers its own version of each function here that is marked `singledispatch`.

migrations.py brings a job that an earlier release stored up to date, before anything else reads it.
"""
