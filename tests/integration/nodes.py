"""Writes what a node's agent would, and reads what the controller has made of it."""

import json
from datetime import UTC, datetime

from hack.kubectl import eventually
from tests.unit.quarantine.builders import report

THEIRS = {"key": "example.com/gpu", "value": "h100", "effect": "NoSchedule"}
RETESTS = ("pods", "--selector=trainmedic.io/retest")


def agent_reports(admin, node, *findings):
    patch = {"report": report(*findings, time=datetime.now(UTC)).to_json()}
    admin("patch", "nodehealth", node, "--type=merge", "-p", json.dumps(patch))


def health(admin, node):
    return admin.get("nodehealth", node).get("status", {})


def reasons(admin, node):
    found = admin.items("events", f"--field-selector=involvedObject.name={node},source=trainmedic")
    return [event["reason"] for event in found]


def retest_pod(admin, node):
    (pod,) = eventually(lambda: admin.items(*RETESTS, f"--field-selector=spec.nodeName={node}"))
    return pod
