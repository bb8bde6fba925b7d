"""Gives a webhook its certificate, with no Secret and no other operator.

Each replica signs a certificate of its own, whose key never leaves its memory, and adds it to the `caBundle` of the
webhook configurations. It puts the certificate back whenever it finds it missing, and makes a new one long before the
old one expires.
"""

import asyncio
import base64
import ipaddress
import logging
import os
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NoReturn

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from trainmedic.api.base import Json
from trainmedic.kube.client import API_FAILURES, Client, Conflict

LIFETIME, RENEWAL_AGE = timedelta(days=30), timedelta(days=10)
CHECK_SECONDS = 10
# A replica in a crash loop adds a certificate at every start.
MAX_TRUSTED = 32
_CLOCK_SKEW = timedelta(hours=1)

log = logging.getLogger(__name__)


class Certificate:
    def __init__(self, host: str, now: datetime) -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"trainmedic {os.urandom(8).hex()}")])
        is_address = host.replace(".", "").isdecimal()
        subject = x509.IPAddress(ipaddress.ip_address(host)) if is_address else x509.DNSName(host)
        builder = x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), now - _CLOCK_SKEW, now + LIFETIME
        )
        self.made = now
        self.public = builder.add_extension(x509.SubjectAlternativeName([subject]), critical=False).sign(
            key, hashes.SHA256()
        )
        self._key = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())

    def serve_with(self, context: ssl.SSLContext) -> None:
        """`ssl` reads only files, and the pod has nowhere to write one."""
        with os.fdopen(os.memfd_create("certificate"), "wb", buffering=0) as file:
            file.write(self._key + self.public.public_bytes(Encoding.PEM))
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")


def add_to_bundle(bundle: str, own: Sequence[x509.Certificate], now: datetime) -> str:
    """Returns the bundle unchanged if it has them all. Otherwise it also loses what has expired, and the oldest."""
    try:
        trusted = x509.load_pem_x509_certificates(base64.b64decode(bundle))
    except ValueError:
        trusted = []
    if all(each in trusted for each in own):
        return bundle
    others = (each for each in trusted if each not in own and now < each.not_valid_after_utc)
    kept = [*sorted(others, key=lambda each: each.not_valid_after_utc), *own][-MAX_TRUSTED:]
    return base64.b64encode(b"".join(each.public_bytes(Encoding.PEM) for each in kept)).decode()


class CertificateKeeper:
    def __init__(self, client: Client, host: str, configurations: Sequence[str]) -> None:
        """Each configuration is given by its path. One that does not exist is passed over."""
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._client, self._host, self._configurations = client, host, configurations
        self._serving = self._newest = Certificate(host, datetime.now(UTC))
        self._serving.serve_with(self.context)

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            await self.check(datetime.now(UTC))

    async def check(self, now: datetime) -> None:
        """A new certificate is served only once an earlier check has had it trusted."""
        if self._newest.made + RENEWAL_AGE <= now:
            self._newest = Certificate(self._host, now)
        try:
            were_trusted = [await self._publish(path, now) for path in self._configurations]
        except API_FAILURES as error:
            log.warning("Cannot have the webhook's certificate trusted: %s", str(error) or repr(error))
            return
        if all(were_trusted) and self._serving is not self._newest:
            self._serving = self._newest
            self._serving.serve_with(self.context)

    async def _publish(self, path: str, now: datetime) -> bool:
        """Returns whether nothing had to be added."""
        own = list(dict.fromkeys((self._serving.public, self._newest.public)))

        def trust(webhook: Json) -> Json:
            client = webhook["clientConfig"]
            return webhook | {
                "clientConfig": client | {"caBundle": add_to_bundle(client.get("caBundle", ""), own, now)}
            }

        while body := await self._client.get(path):
            if (webhooks := list(map(trust, body.get("webhooks", [])))) == body.get("webhooks", []):
                break
            try:
                await self._client.patch(path, {"webhooks": webhooks}, version=body["metadata"]["resourceVersion"])
            except Conflict:
                continue  # Another replica has just added its own.
            return False
        return True
