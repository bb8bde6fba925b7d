"""Calls to the API server as its administrator, without the cost of a kubectl process for each."""

import http.client
import json
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hack.localcluster.commands import ClusterError


@dataclass(frozen=True)
class Api:
    port: int
    authority: Path
    token: str

    def get(self, path: str) -> bytes | None:
        """Return the body, or None if the server has no good answer yet."""
        try:
            with self._request("GET", path) as response:
                return response.read()
        except ClusterError:
            return None

    def create(self, path: str, manifest: dict[str, Any]) -> None:
        self.call("POST", path, manifest)

    def call(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        with self._request(method, path, None if body is None else json.dumps(body)) as response:
            return json.loads(response.read())

    def watch(self, path: str, version: str) -> Iterator[dict[str, Any]]:
        """Yield the events of a collection since `version`, for 20 s."""
        with self._request("GET", f"{path}?watch=1&resourceVersion={version}&timeoutSeconds=20") as response:
            yield from (json.loads(line) for line in response if line.endswith(b"\n"))

    @contextmanager
    def _request(self, method: str, path: str, body: str | None = None) -> Iterator[http.client.HTTPResponse]:
        context = ssl.create_default_context(cafile=self.authority)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=context, timeout=30)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            if response.status >= 300:
                answer = response.read().decode(errors="replace")
                raise ClusterError(f"{method} {path} gave {response.status}: {answer}")
            yield response
        except (OSError, http.client.HTTPException) as error:
            raise ClusterError(f"{method} {path} failed: {error}") from error
        finally:
            connection.close()
