"""The `trainmedic` command, which is also the kubectl plugin.

main.py is the entry point. It hands the command line to the click group in group.py, which imports the one module that
is named after the verb and runs its `command`. The verbs that main.py lists are the exceptions. They run in pods on
the way to every restart, so they use argparse, and must load neither click nor pydantic.

The verbs share these modules:

    output.py             the program's name, the one-line `UsageError`, and what the terminal can show
    options.py            flags that several verbs take
    cluster.py            connects to the cluster, and finds the job or node that a user names
    checkpoint_folder.py  reads the arguments of the verbs that check a folder, and words their results
    log_files.py          finds logs and streams them, for `diagnose`
    log_exports.py        turns what a log service exports back into a log
    completion.py         answers kubectl and the shells when Tab is pressed
"""
