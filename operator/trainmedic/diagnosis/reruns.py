"""Finds that a command has failed because it ran again in a used container, where `mkdir` or `git clone` may.

A pipe or a final `echo` hides that failure's exit code, and it leaves no traceback. So the job would seem to have
finished without training at all.
"""

import re
from collections.abc import Sequence
from datetime import timedelta

from trainmedic.api.constants import FailureClass
from trainmedic.diagnosis.evidence import quote
from trainmedic.diagnosis.logs.lines import LogLine, parse_time
from trainmedic.diagnosis.model import Basis, Hypothesis, Termination
from trainmedic.diagnosis.progress import StepCount, find_last_count

FAILED_RERUN = "failed-rerun"
_ADVICE = (
    "The command failed when it ran again in a used container. Write it so that it can be repeated, as with "
    "`mkdir -p`, or set healing.restart to Recreate. `set -o pipefail` keeps a pipe from hiding an exit code."
)
# Tools write their own name and then the system's error. Only errors that a file or a port left behind can cause count.
_TOOL_ERROR = re.compile(
    r"\S+: .*\b(?:[Ff]ile exists|already exists|Directory not empty|No such file or directory|Text file busy)"
)
_LAST_LINES = 6
# A command that went on for longer after the error has outlived it, and a longer attempt has done more than set up.
_LONGEST_EXIT, _LONGEST_SETUP = timedelta(seconds=5), timedelta(minutes=30)


def find_failed_rerun(lines: Sequence[LogLine], termination: Termination) -> Hypothesis | None:
    started, ended = termination.started_at, termination.finished_at
    if not termination.is_rerun or termination.exit_code is None:
        return None
    line = next((each for each in lines[-_LAST_LINES:] if _TOOL_ERROR.match(each.text)), None)
    if line is None or find_last_count("\n".join(each.text for each in lines)) != StepCount():
        return None
    written = parse_time(line.time)
    if ended and ((written and ended - written > _LONGEST_EXIT) or (started and ended - started > _LONGEST_SETUP)):
        return None
    evidence = quote(line.text)
    return Hypothesis(FailureClass.USER_ERROR, Basis.CAUSE, FAILED_RERUN, evidence, _ADVICE, line=line.number)
