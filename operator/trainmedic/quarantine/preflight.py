"""Keeps trainmedic's jobs off a new or rebooted node until the node has passed its tests.

The node carries a label that names the next hardware to pass, and the jobs' pods avoid that label. A taint would also
hold off other people's pods, and the device plugin that the GPU test needs.

A device plugin may register minutes after its node, so the GPUs count as untested before the node offers any.
"""

from datetime import datetime, timedelta

from trainmedic.api.core import Node
from trainmedic.api.node_health import Hardware, NodeHealthStatus, Preflight
from trainmedic.api.retest import RetestSettings

# An older node is taken as it is, or turning preflight on would close the whole cluster to new pods at once.
NEW_FOR = timedelta(hours=1)


def has_preflight(node: Node, settings: RetestSettings) -> bool:
    wanted = {"kubernetes.io/os": "linux", **settings.preflight_selector}
    is_selected = wanted.items() <= {"kubernetes.io/os": "linux", **node.labels}.items()
    return settings.enabled and settings.preflight and is_selected


def update_preflight(status: NodeHealthStatus, node: Node, settings: RetestSettings, now: datetime) -> NodeHealthStatus:
    preflight = status.preflight
    if not has_preflight(node, settings):
        return status.replace(preflight=None) if preflight else status
    if preflight is None or preflight.boot_id != node.boot_id:
        is_new = preflight is not None or now - node.created < NEW_FOR
        preflight = Preflight(boot_id=node.boot_id, untested=list(Hardware) if is_new else [])
    offers_gpus = any(name.endswith("/gpu") and amount for name, amount in node.capacity.items())
    if offers_gpus and not settings.choose_test(Hardware.GPUS, node):
        preflight = preflight.replace(untested=[each for each in preflight.untested if each is not Hardware.GPUS])
    return status.replace(preflight=preflight)


def list_untested(status: NodeHealthStatus, node: Node, settings: RetestSettings) -> list[Hardware]:
    """Leaves out the GPUs of a node that offers none."""
    return [each for each in status.preflight.untested if settings.choose_test(each, node)] if status.preflight else []


def get_untested_label(status: NodeHealthStatus) -> Hardware | None:
    """A tainted node has none. Cluster Autoscaler would copy the label to its model of the replacement."""
    return next(iter(status.preflight.untested), None) if status.preflight and not status.taint else None
