"""Starts MinIO and Azurite on loopback."""

import base64
import hmac
import http.client
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import formatdate
from pathlib import Path
from urllib.parse import urlencode

from hack.minio import Minio, provide_minio, provide_server, send

_AZURITE = "azurite@3.37"
_START_SECONDS = 120
# No client may find a key or an endpoint of the person who runs the tests.
CLOUD_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "IDENTITY_", "SERVICE_ACCOUNT")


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
        headers["authorization"] = f"SharedKey {self.account}:{self._sign(text)}"
        send(self.port, "PUT", f"/{self.account}/{name}?restype=container", b"", headers)
        return name

    def create_shared_access_signature(self) -> str:
        """Allows all that `seal` does, in the whole account. The fields are signed in this order."""
        fields = {"sp": "rwdl", "ss": "b", "srt": "co", "st": "", "se": "2100-01-01", "sip": "", "spr": ""}
        fields["sv"] = "2019-12-12"
        fields["sig"] = self._sign("\n".join([self.account, *fields.values(), ""]))
        return urlencode({name: value for name, value in fields.items() if value})

    def _sign(self, text: str) -> str:
        return base64.b64encode(hmac.digest(base64.b64decode(self.secret), text.encode(), "sha256")).decode()


@contextmanager
def start_minio(folder: Path) -> Iterator[Minio]:
    program = provide_minio()
    server = Minio(_find_free_port(), secrets.token_hex(20))
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{server.port}", folder / "data"]
    with _serve(command, server.settings, folder, server.create_bucket):
        yield server


@contextmanager
def start_azurite(folder: Path) -> Iterator[Azurite]:
    prefix = provide_server("azurite", "nodejs", _AZURITE)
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
