"""Turns a diagnosed failure into a plan: a restart, with or without a remedy, or a stop.

policy.py has one row for each class of failure, and is the place to start. planner.py applies that row and counts the
failure against the job's budget. The remedies themselves are functions in remedies/.

    overrides.py       drops a remedy's change once the user edits the same setting
    reversals.py       takes back a remedy that causes a failure
    remembering.py     which remedies are kept for the next job, and which of them it takes
    capacity.py        what the nodes have room for
    quota.py           what the namespace has room for
    node_avoidance.py  the nodes that one job keeps off, and the one that it reports
    validation.py      mistakes in spec.healing
"""
