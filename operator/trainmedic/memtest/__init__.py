"""A pattern test of host memory, which runs beside other pods and needs no privilege.

processes.py  starts the workers, follows their progress, and ends them all at the first failure
worker.py     tests some chunks of memory, and gives chunks back when the machine runs short
plan.py       decides how much to take from each NUMA node, and how much must stay available
machine.py    reads the machine's memory from /proc and /sys
patterns.py   says what each word should hold
results.py    says what was covered, or what went wrong

The controller imports the exit statuses, so this module imports none of the others.
"""

import signal

# Python itself exits with 1 or 2, so a test that crashes is never mistaken for faulty memory.
MISMATCH_STATUS = 3
BUS_ERROR_STATUS = 128 + signal.SIGBUS
NOT_RUN_STATUS = 2
