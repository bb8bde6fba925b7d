"""Has an API server with no kubelets call a controller that runs as a process on loopback."""

import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from hack.kubectl import Kubectl
from hack.release import NAME

CONFIGURATIONS = (f"mutatingwebhookconfiguration/{NAME}", f"validatingwebhookconfiguration/{NAME}")


@contextmanager
def called_on_loopback(kubectl: Kubectl) -> Iterator[list[str]]:
    """Yields the controller's flags. Afterwards the chart's configurations name their Service again."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    own = {name: [each["clientConfig"] for each in kubectl.get(name)["webhooks"]] for name in CONFIGURATIONS}
    for name, clients in own.items():
        _set_clients(kubectl, name, [{"url": f"https://127.0.0.1:{port}{each['service']['path']}"} for each in clients])
    try:
        yield ["--notify-host=127.0.0.1", f"--webhook-port={port}"]
    finally:
        for name, clients in own.items():
            _set_clients(kubectl, name, clients)


def _set_clients(kubectl: Kubectl, name: str, clients: list[object]) -> None:
    patch = [
        {"op": "add", "path": f"/webhooks/{place}/clientConfig", "value": each} for place, each in enumerate(clients)
    ]
    kubectl("patch", name, "--type=json", "-p", json.dumps(patch))
