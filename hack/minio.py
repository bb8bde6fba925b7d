"""Installs MinIO, does what obstore cannot, such as creating a bucket, and runs a server for a local cluster."""

import hashlib
import hmac
import http.client
import json
import os
import secrets
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from hack.localcluster import Cluster, cache, network, relay, tools
from hack.localcluster.commands import run, wait_for
from hack.localcluster.processes import Processes

_NAME, _PORT = "minio", 9000


def _install(packages: Sequence[str], prefix: Path) -> None:
    """Downloads stay in the scratch folder, and not in the user's home."""
    scratch = prefix.with_name(f"{prefix.name}-scratch")
    private = {"CONDA_PKGS_DIRS": f"{scratch}/pkgs", "MAMBA_ROOT_PREFIX": str(scratch), "CONDA_REGISTER_ENVS": "false"}
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix", str(prefix)]
    try:
        run([tools.find_conda() or "micromamba", "create", *options, packages[0]], env=private)
        if from_npm := packages[1:]:
            options = ["--prefix", str(prefix), "--cache", str(scratch), "--no-audit", "--no-fund", "--ignore-scripts"]
            path = f"{prefix}/bin:{os.environ['PATH']}"
            run([prefix / "bin/npm", "install", *options, *from_npm], env={"PATH": path})
    finally:
        cache.remove_tree(scratch)


def provide_server(name: str, *packages: str) -> Path:
    tools.provide(prefix := cache.section("tools") / name, packages, _install)
    return prefix


def send(port: int, method: str, target: str, body: bytes, headers: Mapping[str, str]) -> bytes:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, target, body, dict(headers))
        reply = connection.getresponse()
        data = reply.read()
    if reply.status >= 300:
        raise ConnectionError(f"{method} {target}: {reply.status} {data!r}")
    return data


@dataclass(frozen=True)
class Minio:
    port: int
    secret: str
    key: str = "trainmedic-tests"

    @property
    def settings(self) -> dict[str, str]:
        """Returns the server's own variables. It must not look for updates."""
        settings = {"ROOT_USER": self.key, "ROOT_PASSWORD": self.secret, "UPDATE": "off", "BROWSER": "off"}
        return {f"MINIO_{name}": value for name, value in settings.items()}

    def get_variables(self, port: int | None = None) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port or self.port}",
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": "us-east-1",
        }

    def request(
        self, method: str, path: str, query: str = "", body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> bytes:
        """Signs with Signature Version 4. `query` must be in its canonical form."""
        now, path = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}", quote(f"/{path}")
        signed = {"host": f"127.0.0.1:{self.port}", "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": now}
        signed = dict(sorted({**signed, **(headers or {})}.items()))
        lines = [f"{name}:{value}" for name, value in signed.items()]
        canonical = "\n".join([method, path, query, *lines, "", ";".join(signed), "UNSIGNED-PAYLOAD"])
        scope, key = f"{now[:8]}/us-east-1/s3/aws4_request", f"AWS4{self.secret}".encode()
        text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
        for part in (*scope.split("/"), text):
            key = hmac.digest(key, part.encode(), "sha256")
        credential = f"Credential={self.key}/{scope}, SignedHeaders={';'.join(signed)}, Signature={key.hex()}"
        signed["authorization"] = f"AWS4-HMAC-SHA256 {credential}"
        return send(self.port, method, f"{path}?{query}", body, signed)

    def create_bucket(self) -> str:
        self.request("PUT", name := f"b{secrets.token_hex(6)}")
        return name

    def set_versioning(self, bucket: str, status: str) -> None:
        body = f"<VersioningConfiguration><Status>{status}</Status></VersioningConfiguration>"
        self.request("PUT", bucket, "versioning=", body.encode())

    def make_public(self, bucket: str) -> None:
        resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
        grant = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
        self.request("PUT", bucket, "policy=", json.dumps({"Version": "2012-10-17", "Statement": [grant]}).encode())

    def put(self, path: str, data: bytes, modified: float | None = None) -> None:
        """MinIO lets a mirror keep a file's time."""
        when = {"x-minio-source-mtime": datetime.fromtimestamp(modified, UTC).isoformat()} if modified else {}
        self.request("PUT", path, body=data, headers=when)


def provide_minio() -> Path:
    return provide_server("minio", "minio-server") / "bin/minio"


class ClusterMinio:
    """It runs beside the API server, so that no node's fault takes it along. It ends with the cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._processes, self._folder = Processes(cluster.folder), cluster.folder / _NAME
        self._in_hub = network.inside(self._processes.require(network.HUB))
        self._folder.mkdir(exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            command = [*self._in_hub, sys.executable, "-P", relay.__file__, network.HUB_ADDRESS, str(_PORT)]
            self._processes.end(f"{_NAME}-relay")
            self._processes.start(f"{_NAME}-relay", command, inherit=[listener.fileno()])
            self.client = Minio(listener.getsockname()[1], secrets.token_hex(20))
        self.endpoint = f"http://{network.HUB_ADDRESS}:{_PORT}"
        self.start()

    @property
    def variables(self) -> dict[str, str]:
        """Pods get keys and an endpoint, so that no client asks anywhere else."""
        return self.client.get_variables() | {"AWS_ENDPOINT_URL": self.endpoint}

    def start(self) -> None:
        settings = [f"{name}={value}" for name, value in {"HOME": self._folder, **self.client.settings}.items()]
        server = [str(provide_minio()), "server", "--quiet", "--address", f"{network.HUB_ADDRESS}:{_PORT}"]
        self._processes.start(_NAME, [*self._in_hub, "env", *settings, *server, self._folder / "data"])
        wait_for("MinIO to answer", self._is_serving)

    def stop(self) -> None:
        self._processes.end(_NAME)

    def _is_serving(self) -> bool:
        self._processes.require(_NAME)
        with suppress(OSError, http.client.HTTPException):
            return bool(self.client.request("GET", ""))
        return False
