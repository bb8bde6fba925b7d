"""kubectl and helm, driven as a user would, for the demo and the tests."""

import json
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from hack import REPOSITORY

CHART = REPOSITORY / "charts" / "trainmedic"

Value = TypeVar("Value")


class CommandFailed(Exception):
    pass


@dataclass(frozen=True)
class Kubectl:
    env: Mapping[str, str]
    namespace: str = "default"
    context: str | None = None

    def within(self, namespace: str) -> "Kubectl":
        return replace(self, namespace=namespace)

    def __call__(self, *arguments: str, stdin: str | None = None) -> str:
        return self._run("kubectl", "--context", arguments, stdin)

    def helm(self, *arguments: str) -> str:
        return self._run("helm", "--kube-context", arguments, None)

    def get(self, *arguments: str) -> Any:
        return json.loads(self("get", *arguments, "--output=json"))

    def items(self, *arguments: str) -> list[Any]:
        return list(self.get(*arguments)["items"])

    def apply(self, manifest: str | Mapping[str, Any]) -> None:
        self("apply", "--filename=-", stdin=manifest if isinstance(manifest, str) else json.dumps(manifest))

    def events(self, job: str, kind: str = "TrainingJob") -> list[Any]:
        """Returns the job's Events, oldest first."""
        found = self.items("events", f"--field-selector=involvedObject.kind={kind},involvedObject.name={job}")
        return sorted(found, key=lambda event: event["metadata"]["name"])

    def _run(self, program: str, context_flag: str, arguments: tuple[str, ...], stdin: str | None) -> str:
        context = [context_flag, self.context] if self.context else []
        command = [program, *context, "--namespace", self.namespace, *arguments]
        done = subprocess.run(
            command, input=stdin or "", env=self.env, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise CommandFailed(f"{program} {' '.join(arguments)}: {done.stderr.strip()}")
        return done.stdout


def eventually(probe: Callable[[], Value | None], seconds: float = 120) -> Value:
    """Returns the probe's first truthy answer, or raises TimeoutError."""
    deadline, pause = time.monotonic() + seconds, 0.2
    while not (answer := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(pause)
        pause = min(1.5 * pause, 1)  # Each kubectl costs a tenth of a second of CPU, which the cluster needs.
    return answer
