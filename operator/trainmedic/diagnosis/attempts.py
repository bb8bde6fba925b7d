"""Separates the latest attempt's output from a supervisor's lines, and from earlier attempts in the same pod."""

from trainmedic.supervisor.messages import PREFIX, parse_report

_PREFIX = PREFIX.encode()


def keep_trainer_output(log: bytes) -> tuple[bytes, bool]:
    """Also says whether an attempt starts in it. The other lines are emptied, so that each keeps its number."""
    if _PREFIX not in log:
        return log, False
    lines, has_start = log.splitlines(keepends=True), False
    for position in reversed(range(len(lines))):
        is_ours = _PREFIX in lines[position]
        if is_ours and (report := parse_report(lines[position])):
            has_start = has_start or report.is_start
        if is_ours or has_start:
            lines[position] = b"\n" * lines[position].endswith(b"\n")
    return b"".join(lines), has_start


def cut_start_of_attempt(log: bytes, attempt: int) -> bytes:
    """Returns the whole lines that follow the attempt's start, or nothing if the log no longer has that start."""
    lines = log.split(b"\n")[:-1]
    for position, line in enumerate(lines):
        if _PREFIX in line and (report := parse_report(line)) and report.is_start and report.attempt == attempt:
            return b"\n".join(each for each in lines[position:] if _PREFIX not in each)
    return b""
