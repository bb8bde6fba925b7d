"""Starts MinIO and Azurite on loopback, and does for the tests what obstore cannot, such as creating a bucket."""

import base64
import hashlib
import hmac
import http.client
import json
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import formatdate
from pathlib import Path
from urllib.parse import quote

from hack.localcluster import cache, tools
from hack.localcluster.commands import run

_AZURITE = "azurite@3.37"
_START_SECONDS = 120
# No client may find a key or an endpoint of the person who runs the tests.
CLOUD_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "IDENTITY_", "SERVICE_ACCOUNT")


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


def _provide(name: str, *packages: str) -> Path:
    tools.provide(prefix := cache.section("tools") / name, packages, _install)
    return prefix


def _send(port: int, method: str, target: str, body: bytes, headers: Mapping[str, str]) -> bytes:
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
        return _send(self.port, method, f"{path}?{query}", body, signed)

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


@dataclass(frozen=True)
class Azurite:
    port: int
    secret: str
    account: str = "trainmedic"

    def get_variables(self, port: int | None = None) -> dict[str, str]:
        endpoint = f"http://127.0.0.1:{port or self.port}/{self.account}"
        text = f"AccountName={self.account};AccountKey={self.secret};BlobEndpoint={endpoint};"
        return {"AZURE_STORAGE_CONNECTION_STRING": f"DefaultEndpointsProtocol=http;{text}"}

    def create_bucket(self) -> str:
        """Signs with a shared key."""
        name = f"b{secrets.token_hex(6)}"
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        lines = [f"{header}:{value}" for header, value in headers.items()]
        text = "\n".join(["PUT", *[""] * 11, *lines, f"/{self.account}/{self.account}/{name}", "restype:container"])
        signature = base64.b64encode(hmac.digest(base64.b64decode(self.secret), text.encode(), "sha256")).decode()
        headers["authorization"] = f"SharedKey {self.account}:{signature}"
        _send(self.port, "PUT", f"/{self.account}/{name}?restype=container", b"", headers)
        return name


def provide_minio() -> Path:
    return _provide("minio", "minio-server") / "bin/minio"


@contextmanager
def start_minio(folder: Path) -> Iterator[Minio]:
    program = provide_minio()
    server = Minio(_find_free_port(), secrets.token_hex(20))
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{server.port}", folder / "data"]
    settings = {"ROOT_USER": server.key, "ROOT_PASSWORD": server.secret, "UPDATE": "off", "BROWSER": "off"}
    with _serve(command, {f"MINIO_{name}": value for name, value in settings.items()}, folder, server.create_bucket):
        yield server


@contextmanager
def start_azurite(folder: Path) -> Iterator[Azurite]:
    prefix = _provide("azurite", "nodejs", _AZURITE)
    server = Azurite(_find_free_port(), base64.b64encode(secrets.token_bytes(64)).decode())
    options = ["--blobHost", "127.0.0.1", "--blobPort", str(server.port), "--silent", "--disableTelemetry"]
    options += ["--inMemoryPersistence", "--skipApiVersionCheck"]
    command = [prefix / "bin/node", prefix / "node_modules/.bin/azurite-blob", *options]
    with _serve(command, {"AZURITE_ACCOUNTS": f"{server.account}:{server.secret}"}, folder, server.create_bucket):
        yield server


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def _serve(
    command: Sequence[object], variables: Mapping[str, str], folder: Path, probe: Callable[[], object]
) -> Iterator[None]:
    log, variables = folder / "server.log", {**variables, "HOME": str(folder), "PATH": os.environ["PATH"]}
    with (
        log.open("w") as output,
        subprocess.Popen(list(map(str, command)), env=variables, cwd=folder, stdout=output, stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError, http.client.HTTPException):
                    probe()
                    break
                time.sleep(0.1)
            else:
                raise RuntimeError(f"{command[0]} did not start: {log.read_text()}")
            yield
        finally:
            process.kill()
