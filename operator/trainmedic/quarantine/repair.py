"""Chooses the step of repair that a quarantined node needs, and decides when that step may be requested.

The steps are a reset, a reboot and a replacement. trainmedic carries out none of them. It requests one, sees it done,
and tests the node. The next step follows only if the fault is seen again afterwards, never because time has passed,
except that a reset that does not come gives way to a reboot.

A request can destroy a machine. So only the agent's finding or a failed test leads to one, and the rate limit and the
breaker count nodes in a record that outlives them. Otherwise a bad image could have every replacement replaced.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from trainmedic.api.core import Node
from trainmedic.api.node_health import Fault, Hardware, NodeHealthStatus, Repair, RepairAction, RepairWait
from trainmedic.api.node_report import Coverage, FindingSource, NodeReport
from trainmedic.api.repair import RepairSettings
from trainmedic.quarantine.conditions import describe_withdrawn_gpus
from trainmedic.quarantine.evidence import get_accused_hardware, get_agent_boot_id, get_boot_ids, get_coverage

RATE_WINDOW = timedelta(hours=1)
# GPUs come back one by one after a boot, so an old fault must stand this long to have outlasted it.
SETTLING_TIME = timedelta(minutes=1)
_LADDER = list(RepairAction)
_FIRST_REASONS = {
    RepairAction.RESET: "A reset of the GPU may clear the fault",
    RepairAction.REBOOT: "A reboot may clear the fault",
    RepairAction.REPLACE: "Only a new card clears the fault",
}
_OUTLASTED = {
    RepairAction.RESET: "The fault outlasted a reset",
    RepairAction.REBOOT: "The fault outlasted a reboot",
    RepairAction.REPLACE: "The fault outlasted new hardware",
}

RecentRepairs = Mapping[str, datetime]
"""For the UID of each node whose repair has begun lately, this has the time of the first request."""


def awaits_replacement(status: NodeHealthStatus) -> bool:
    repair = status.repair
    return repair is not None and repair.action is RepairAction.REPLACE and repair.done_at is None


def needs_repair(status: NodeHealthStatus) -> bool:
    has_failed_test = any(fault.source is None for fault in list_standing_faults(status))
    return has_failed_test or awaits_replacement(status)


def list_standing_faults(status: NodeHealthStatus) -> list[Fault]:
    return [fault for fault in status.faults if fault.needs and fault.cleared_at is None]


def make_repair(
    action: RepairAction, reason: str, faults: Sequence[Fault], node: Node, report: NodeReport | None
) -> Repair:
    return Repair(
        action=action,
        reason=reason,
        hardware=[each for each in Hardware if each in _get_hardware(faults)],
        faults=[each.id for each in faults],
        boot_ids=get_boot_ids(node, report),
        hardware_ids=sorted(_get_hardware_ids(node, report)),
    )


def update_repair(
    status: NodeHealthStatus, node: Node, report: NodeReport | None, settings: RepairSettings, now: datetime
) -> NodeHealthStatus:
    standing, untestable = list_standing_faults(status), _list_untestable_faults(status, node, settings, now)
    last = status.repair and _follow_step(status.repair, standing or untestable, node, report, now)
    if last and last.done_at:
        last = _follow_old_faults(last, standing, node, report, now)
    if not standing:
        if untestable and (last is None or last.action is RepairAction.RESET):
            reason = "The fault has cleared, but the device plugin does not offer the GPU again"
            last = make_repair(RepairAction.REBOOT, reason, untestable, node, report)
        return status.replace(repair=last)
    if (step := _choose_step(last, standing, node, report, settings, now)) is None:
        return status.replace(repair=last)
    action, reason = step
    if action is RepairAction.REBOOT and settings.skips_reboot:
        action, reason = RepairAction.REPLACE, "repair.skipReboot leaves no lighter step"
    repair = make_repair(action, reason, standing, node, report)
    # A node is replaced once at most, since it counts only once towards the limits.
    was_replaced = last is not None and last.action is RepairAction.REPLACE
    return status.replace(
        repair=repair.replace(
            hardware=[each for each in Hardware if each in repair.hardware or (last and each in last.hardware)],
            until_replaced=action is RepairAction.REPLACE
            and (was_replaced or any(not each.source for each in standing)),
            waiting_for=RepairWait.PERSON if was_replaced else None,
        )
    )


def _list_untestable_faults(
    status: NodeHealthStatus, node: Node, settings: RepairSettings, now: datetime
) -> list[Fault]:
    """A device plugin offers a withdrawn GPU again only when it restarts, and until then the GPUs cannot be tested."""
    if settings.skips_reboot or not describe_withdrawn_gpus(node):
        return []
    return [
        fault
        for fault in status.faults
        if fault.needs and fault.cleared_at and now - fault.cleared_at >= settings.reset_timeout
        if get_accused_hardware(fault.failure_class) is Hardware.GPUS
    ]


def _follow_step(
    repair: Repair, standing: Sequence[Fault], node: Node, report: NodeReport | None, now: datetime
) -> Repair | None:
    """Whoever carries the step out, and whether or not it was requested, it counts as done."""
    if repair.done_at:
        return repair
    faults = list(dict.fromkeys([*repair.faults, *(each.id for each in standing)]))
    repair = repair.replace(faults=faults, boot_ids=repair.boot_ids or get_boot_ids(node, report))
    done = repair.replace(done_at=now, waiting_for=None)
    if repair.action is RepairAction.REPLACE:
        before, current = {*repair.hardware_ids}, _get_hardware_ids(node, report)
        if before - current and current - before:
            return done
        return repair.replace(hardware_ids=sorted(before | current)) if standing or repair.until_replaced else None
    # The kubelet's word ends the request at once, or a repair system would reboot the node again.
    if _has_rebooted(repair, node, report):
        return done.replace(action=RepairAction.REBOOT)
    if standing:
        return repair
    return done if repair.action is RepairAction.RESET else None


def _follow_old_faults(
    repair: Repair, standing: Sequence[Fault], node: Node, report: NodeReport | None, now: datetime
) -> Repair:
    """A lost GPU stays lost until the driver has loaded, so it is not read again before the agent observes NVML."""
    is_read = _has_agent_caught_up(repair, node, report) and (
        get_coverage(report, FindingSource.NVML, now) is not Coverage.UNOBSERVABLE
        or Hardware.GPUS not in repair.hardware
    )
    outlasts = is_read and any(fault.id in repair.faults for fault in standing)
    return repair.replace(outlasted_at=(repair.outlasted_at or now) if outlasts else None)


def _choose_step(
    repair: Repair | None,
    standing: Sequence[Fault],
    node: Node,
    report: NodeReport | None,
    settings: RepairSettings,
    now: datetime,
) -> tuple[RepairAction, str] | None:
    """Returns None if the repair stays at its step."""
    lightest = RepairAction.RESET if RepairAction.RESET in settings.hooks else RepairAction.REBOOT
    first = max(lightest, *(fault.needs for fault in standing if fault.needs), key=_LADDER.index)
    if repair is None or _LADDER.index(first) > _LADDER.index(repair.action):
        return first, _FIRST_REASONS[first]
    if repair.done_at is None:
        is_late = repair.requested_at and now - repair.requested_at >= settings.reset_timeout
        if repair.action is RepairAction.RESET and is_late and not settings.skips_reboot:
            return RepairAction.REBOOT, "No reset was seen within repair.resetTimeout"
        return None
    has_settled = repair.outlasted_at is not None and now - repair.outlasted_at >= SETTLING_TIME
    seen = [fault for fault in standing if has_settled or fault.id not in repair.faults]
    if not seen or not _has_agent_caught_up(repair, node, report):
        return None
    if _get_hardware(seen).isdisjoint(repair.hardware) and repair.action is not RepairAction.REPLACE:
        return first, _FIRST_REASONS[first]
    return _LADDER[min(_LADDER.index(repair.action) + 1, len(_LADDER) - 1)], _OUTLASTED[repair.action]


def _has_agent_caught_up(repair: Repair, node: Node, report: NodeReport | None) -> bool:
    """The kubelet reports a reboot first, while every fault still stands in the agent's old report."""
    return not (report and _has_rebooted(repair, node, report) and get_agent_boot_id(report) in repair.boot_ids)


def _has_rebooted(repair: Repair, node: Node, report: NodeReport | None) -> bool:
    return any(each not in repair.boot_ids for each in get_boot_ids(node, report))


def _get_hardware(faults: Sequence[Fault]) -> set[Hardware]:
    return {get_accused_hardware(fault.failure_class) for fault in faults}


def _get_hardware_ids(node: Node, report: NodeReport | None) -> set[str]:
    return {node.system_uuid, *(gpu.uuid for gpu in (report.gpus if report else []))} - {""}


def drop_old_repairs(recent: RecentRepairs, settings: RepairSettings, now: datetime) -> dict[str, datetime]:
    return {uid: time for uid, time in recent.items() if now - time < max(settings.window, RATE_WINDOW)}


def request_repairs(
    statuses: Mapping[str, NodeHealthStatus],
    nodes: Mapping[str, Node],
    vacated: set[str],
    recent: RecentRepairs | None,
    settings: RepairSettings,
    now: datetime,
) -> dict[str, NodeHealthStatus]:
    """Requests the steps that are due, oldest fault first. `vacated` has the nodes that trainmedic's pods have left.

    If `recent` is None, the record of repairs is not at hand, and nothing new is requested.
    """
    result, counted = dict(statuses), drop_old_repairs(recent or {}, settings, now)
    waiting = sorted(
        (status.faults[0].time, name, status.repair)
        for name, status in statuses.items()
        if status.repair and status.repair.done_at is None and any(fault.needs for fault in status.faults)
        if status.repair.waiting_for is not RepairWait.PERSON
    )
    for _, name, repair in waiting:
        node, wait = nodes[name], None
        if not (statuses[name].taint and node.taint):
            wait = RepairWait.TAINT
        elif repair.requested_at:
            continue
        elif name not in vacated:
            wait = RepairWait.PODS
        elif recent is None:
            wait = repair.waiting_for or RepairWait.RATE_LIMIT
        elif node.uid not in counted:  # A node counts once, however many steps it needs.
            wait = _find_limit(counted, settings, len(nodes), now)
            counted |= {} if wait else {node.uid: now}
        result[name] = statuses[name].replace(
            repair=repair.replace(waiting_for=wait, requested_at=None if wait else now)
        )
    return result


def _find_limit(counted: RecentRepairs, settings: RepairSettings, nodes: int, now: datetime) -> RepairWait | None:
    if sum(now - time < settings.window for time in counted.values()) >= settings.get_limit(nodes):
        return RepairWait.BREAKER
    is_too_soon = sum(now - time < RATE_WINDOW for time in counted.values()) >= settings.max_per_hour
    return RepairWait.RATE_LIMIT if is_too_soon else None
