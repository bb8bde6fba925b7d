"""A node's state machine, from Healthy through Suspect, Quarantined and Retesting. It knows no API client.

The controller calls `decide_nodes` for the whole cluster at once, and carries out the decisions.

    machine.py      `decide_nodes`, and the transitions of one node
    evidence.py     what counts against a node: faults, and the suspicions and strikes that jobs report
    conditions.py   what others say of a node: other agents' conditions, and the device plugin's count of GPUs
    preflight.py    which new and rebooted nodes have yet to be tested
    scheduling.py   which test a node needs, and when that test begins
    retest.py       one test, from its beginning to its result
    retest_pods.py  what a test's pod says of the node
    repair.py       which step of repair a node needs, and when that step may be requested
    breaker.py      the administrator's settings, and which nodes may be tainted under them
    messages.py     the line in status that says why a node is out, and what happens next
"""
