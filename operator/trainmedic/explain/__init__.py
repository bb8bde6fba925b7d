"""Explains a TrainingJob to its owner: what failed, what was changed, and what to do next.

model.py       `JobReport`, which is also the JSON that `explain -o json` prints
build.py       builds the report from a job's spec and status
advice.py      why the job is in its phase, and the next steps
spec_patch.py  the patch that would make the job's overrides permanent
workloads.py   the next steps and the cure for a workload of another kind
commands.py    the commands that the report offers for pasting
render.py      lays the report out as text that fits one screen
fleet.py       sums up many jobs, for `jobs`
logs.py        picks one attempt's and one rank's lines, for `logs`
"""
