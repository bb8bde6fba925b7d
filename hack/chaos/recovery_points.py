"""The points of a recovery at which the controller is killed.

A point is a state of the job, which the reason of its Running condition names. The names are repeated here because
hack/chaos runs on a bare Python, which cannot import trainmedic. A unit test compares them with the operator's own.
"""

from typing import Any

POINT_OF_REASON = {
    "Validating": "incident recorded",
    "Stopping": "incident recorded",
    "Verifying": "verifying",
    "Confirming": "damage seen once",
    "RollingBack": "rollback recorded",
    "Preparing": "checkpoint chosen",
    "BackingOff": "checkpoint chosen",
    "Creating": "launching",
    "Starting": "orders given",
}
POINTS = tuple(dict.fromkeys(POINT_OF_REASON.values()))


def find_point(status: dict[str, Any]) -> str | None:
    if "gang" not in status:
        return None  # A job passes through the same states before its first attempt, with nothing to recover from.
    reason = next(each["reason"] for each in status["conditions"] if each["type"] == "Running")
    return POINT_OF_REASON.get(reason)
