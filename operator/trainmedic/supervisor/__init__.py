"""The supervisor: the first process of a trainer's container, which starts, stops and restarts the trainer.

An init container copies it into the pod with a static Python, so it uses the standard library alone, and no extension
module. It holds no token. The controller's orders arrive as a pod annotation, through the downward API, and its reports
are lines of the container's log. After each report it notifies the controller, which then reads the log.
"""
