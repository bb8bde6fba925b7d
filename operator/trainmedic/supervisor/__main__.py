import os
import sys

from trainmedic.supervisor.main import supervise

# A thread may still be blocked on the log, and must not keep the container alive.
os._exit(supervise(sys.argv[1], sys.argv[2:]))
