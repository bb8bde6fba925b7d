"""Finds the nodes that could take an unplaced pod, but for preflight or for GPUs that have been withdrawn.

The scheduler says only that an affinity does not match, or that there are too few GPUs.
"""

from collections.abc import Iterator
from datetime import timedelta

from trainmedic.api.core import Node, Pod
from trainmedic.api.pod_template import Template
from trainmedic.healing.capacity import count_installed_gpus, count_withdrawn_gpus, is_large_enough, list_eligible_nodes
from trainmedic.lifecycle.context import JobRun
from trainmedic.manifests.placement import is_untested_for

# A wait for a pod is longer by this much while a node is being tested for it. It is bounded, since tests can hang.
PREFLIGHT_ALLOWANCE = timedelta(minutes=30)
_MOST_NAMED = 3


def list_hints(run: JobRun, pod: Pod) -> Iterator[str]:
    if untested := [node.name for node in _list_untested_nodes(run, pod)]:
        more = f" and {len(untested) - _MOST_NAMED} more" if len(untested) > _MOST_NAMED else ""
        yield f"Preflight has yet to pass on {', '.join(untested[:_MOST_NAMED])}{more}"
    if template := _get_template(run, pod):
        withdrawn = [
            f"{count} of {count_installed_gpus(node, name)} {name} on {node.name}"
            for node in _list_candidates(run, template)
            for name, wanted in template.gpus.items()
            if wanted and (count := count_withdrawn_gpus(node, name))
        ]
        if withdrawn:
            advice = "An administrator can check those GPUs, and restart the plugin"
            yield f"The device plugin has withdrawn {', '.join(withdrawn[:_MOST_NAMED])}. {advice}"


def get_preflight_allowance(run: JobRun, pod: Pod) -> timedelta:
    return PREFLIGHT_ALLOWANCE if pod.unschedulable and _list_untested_nodes(run, pod) else timedelta()


def is_refused_for_preflight(run: JobRun, pod: Pod) -> bool:
    """The scheduler may choose a new node just before it is labelled, and its kubelet checks the affinity again."""
    node = run.nodes.get(pod.node) if pod.reason == "NodeAffinity" else None
    return node is not None and _is_held_off(run, pod, node)


def _list_untested_nodes(run: JobRun, pod: Pod) -> list[Node]:
    template = _get_template(run, pod) if run.settings.placement.preflight else None
    return [node for node in _list_candidates(run, template) if _is_held_off(run, pod, node)] if template else []


def _is_held_off(run: JobRun, pod: Pod, node: Node) -> bool:
    """A workload that is only observed has pods as its owner wrote them, with no attempt and no injection."""
    template, is_ours = _get_template(run, pod), bool(pod.attempt or pod.injection)
    return template is not None and is_ours and is_untested_for(node, template, run.settings.placement)


def _get_template(run: JobRun, pod: Pod) -> Template | None:
    """A helper needs no GPU, and does not wait for preflight."""
    return None if pod.helper_task else run.templates.get(pod.role)


def _list_candidates(run: JobRun, template: Template) -> list[Node]:
    avoided = {each.node for each in run.status.avoided_nodes}
    eligible = sorted(list_eligible_nodes(template, run.nodes.values()), key=lambda node: node.name)
    usable = (node for node in eligible if not (node.not_ready_since or node.taint or node.name in avoided))
    return [node for node in usable if is_large_enough(node, template)]
