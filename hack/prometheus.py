"""Debian's Prometheus and promtool, unpacked into the cache, for the tests of the metrics and alerts."""

import json
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hack.kubectl import CHART
from hack.localcluster import cache, debian, tools
from hack.localcluster.commands import ClusterError, find_program, wait_for

ALERTS = CHART / "monitoring" / "alerts.yaml"
DASHBOARD = CHART / "monitoring" / "dashboard.json"


def can_be_had(name: str) -> bool:
    return bool(find_program(name) or find_program("apt-get"))


def program(name: str) -> Path:
    """`prometheus` or `promtool`, fetched if the machine has none. Installing the package would start a service."""
    if found := find_program(name):
        return Path(found)
    folder = cache.section("tools") / "prometheus"
    tools.provide(folder, ["prometheus"], _unpack)
    return folder / "usr" / "bin" / name


def _unpack(packages: Sequence[str], folder: Path) -> None:
    debian.unpack(packages, folder)
    if not (folder / "usr" / "bin" / "promtool").exists():  # From Debian 13 it is a package of its own.
        debian.unpack(["promtool"], folder)


@dataclass(frozen=True)
class Prometheus:
    port: int

    def ask(self, path: str, **parameters: object) -> Any:
        url = f"http://127.0.0.1:{self.port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(url, timeout=60) as reply:
                return json.load(reply)["data"]
        except urllib.error.HTTPError as error:
            raise ClusterError(f"Prometheus refused {path} {parameters}: {error.read().decode()}") from None

    def query(self, expression: str) -> list[Any]:
        return list(self.ask("query", query=expression)["result"])

    def answers(self) -> bool:
        try:
            self.query("1")
        except (OSError, ClusterError):
            return False
        return True


@contextmanager
def running(config: dict[str, Any], folder: Path) -> Iterator[Prometheus]:
    """A server on loopback, with its data and log in `folder`."""
    binary, log = program("prometheus"), folder / "prometheus.log"
    (folder / "prometheus.json").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Prometheus(free.getsockname()[1])
    flags = [
        "--config.file=prometheus.json",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{server.port}",
    ]
    # The server gets no environment, since proxy settings would divert its requests.
    with log.open("w") as output, subprocess.Popen([binary, *flags], cwd=folder, env={}, stderr=output) as process:
        try:
            wait_for("Prometheus to answer", lambda: process.poll() is not None or server.answers())
            if process.poll() is not None:
                raise ClusterError(f"Prometheus has stopped. Its log ends:\n{log.read_text()[-3000:]}")
            yield server
        finally:
            process.kill()
