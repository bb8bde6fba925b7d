"""Sends plain dicts through the official client, which provides TLS and token refresh.

The library's generated methods are not used: they cost 25 MiB and more, and reject valid pods such as one with `cpu:
4`.
"""

import asyncio
import copy
import json
import logging
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Container, Iterable, Mapping
from http import HTTPStatus
from typing import Any, Generic, Self, TypeVar
from urllib.parse import urlencode
from urllib.request import getproxies

import aiohttp
from kubernetes.aio.client import ApiClient

from trainmedic.api.base import Json
from trainmedic.kube.auth import Credentials
from trainmedic.util.text import sanitize

REQUEST_TIMEOUT = 30
PAGE_SIZE = 100  # Parsed, a page takes ten times its size, and the process keeps that memory.
RETRY_SECONDS = (0.1, 0.5)
LONGEST_RETRY_AFTER = 10
OUTAGE_RETRY_SECONDS = 1
AT_ONCE = 32  # More requests at once gained nothing against a real API server.
_NOT_PROCESSED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS)
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_ONE_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_STRATEGIC_PATCH = "application/strategic-merge-patch+json"

Item = TypeVar("Item")

log = logging.getLogger(__name__)


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Conflict(ApiError):
    """The object exists already, or has changed since it was read."""


class NotFound(ApiError):
    pass


API_FAILURES = (ApiError, aiohttp.ClientError, OSError)


def is_transient(error: Exception) -> bool:
    """Says whether the API server itself is out of reach, is shedding load, or wants a newer token."""
    return isinstance(error, aiohttp.ClientConnectorError) or (
        isinstance(error, ApiError) and error.status in _NOT_PROCESSED
    )


def describe_without_reply(error: Exception) -> str:
    """Leaves out the reply, in which the API server or a webhook may quote the tenant's text that it refused."""
    return f"the API server answered {error.status}" if isinstance(error, ApiError) else repr(error)


class Client:
    def __init__(self, credentials: Credentials, connections: int = 100) -> None:
        self.credentials, self.configuration = credentials, copy.copy(credentials.configuration)
        self.configuration.connection_pool_maxsize = connections
        # Asked to look for a proxy, aiohttp does so for each request, in two trips to another thread.
        self.is_proxied = not getproxies().keys().isdisjoint(("http", "https"))
        # The library's own 2 MiB are for watches, and would be buffered for each log that is being read.
        self.configuration.client_session_kwargs = {"read_bufsize": 2**16, "trust_env": self.is_proxied}
        self.on_reply: Callable[[int], None] = lambda status: None
        self.before_write: Callable[[], None] = lambda: None
        self._api = ApiClient(self.configuration)

    @classmethod
    async def connect(cls, kubeconfig: str | None = None, context: str | None = None) -> Self:
        return cls(await Credentials.load(kubeconfig, context))

    async def close(self) -> None:
        await self._api.close()

    @property
    def ssl_context(self) -> ssl.SSLContext:
        context: ssl.SSLContext = self._api.rest_client.ssl_context
        return context

    async def get(self, path: str) -> Json | None:
        try:
            return await self._send_json("GET", path)
        except NotFound:
            return None

    async def list(
        self, path: str, selector: str = "", *, fields: str = "", metadata_only: bool = False
    ) -> AsyncIterator[Json]:
        async for page in self.list_pages(path, selector, fields=fields, metadata_only=metadata_only):
            for item in page.pop("items", None) or []:
                yield item

    async def list_pages(
        self, path: str, selector: str = "", *, fields: str = "", metadata_only: bool = False
    ) -> AsyncIterator[Json]:
        query = {"limit": str(PAGE_SIZE), "labelSelector": selector, "fieldSelector": fields}
        while True:
            page = await self._send_json("GET", path, query=query, accept=_METADATA_ONLY if metadata_only else None)
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def create(self, path: str, body: Json, *, dry_run: bool = False) -> Json:
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        return await self._send_json("POST", path, body, query)

    async def patch(self, path: str, patch: Json, *, version: str | None = None) -> Json:
        """Applies a merge patch. With `version`, it raises Conflict if the object has changed."""
        if version:
            patch = patch | {"metadata": patch.get("metadata", {}) | {"resourceVersion": version}}
        return await self._send_json("PATCH", path, patch)

    async def patch_unread(self, path: str, patch: Json) -> None:
        """Applies a strategic merge patch, which only built-in kinds take. The reply is small, and is not parsed."""
        await (await self._send("PATCH", path, patch, None, _ONE_METADATA_ONLY, _STRATEGIC_PATCH)).read()

    async def delete(self, path: str, *, uid: str | None = None, version: str | None = None) -> None:
        """Does nothing if the object is gone, or no longer has that UID or that version."""
        conditions = {name: value for name, value in (("uid", uid), ("resourceVersion", version)) if value}
        try:
            body = {"preconditions": conditions} if conditions else None
            await (await self._send("DELETE", path, body, None, "application/json")).read()  # Nobody needs it parsed.
        except (NotFound, Conflict):
            return

    async def stream(self, path: str, query: Mapping[str, str]) -> AsyncGenerator[bytes, None]:
        response = await self._send("GET", path, None, query, "*/*")
        try:
            async for chunk in response.content.iter_any():
                yield chunk
        finally:
            response.release()

    async def _send_json(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
        accept: str | None = None,
    ) -> Json:
        response = await self._send(method, path, body, query, accept or "application/json")
        reply: Json = json.loads(await response.read())
        return reply

    async def _send(
        self,
        method: str,
        path: str,
        body: Json | None,
        query: Mapping[str, str] | None,
        accept: str,
        content_type: str = "",
    ) -> aiohttp.ClientResponse:
        content_type = content_type or ("application/merge-patch+json" if method == "PATCH" else "application/json")
        headers = {"Accept": accept, "Content-Type": content_type}
        url = f"{self.configuration.host}{path}" + (f"?{urlencode(query)}" if query else "")
        response = await self.count_reply(self._request(method, url, body, headers))
        for delay in RETRY_SECONDS:
            if not _is_worth_retrying(method, response.status):
                break
            response.release()
            if response.status == HTTPStatus.UNAUTHORIZED:
                await self.credentials.renew()
            asked = response.headers.get("Retry-After", "")
            await asyncio.sleep(min(int(asked), LONGEST_RETRY_AFTER) if asked.isdecimal() else delay)
            response = await self.count_reply(self._request(method, url, body, headers))
        if response.ok:
            return response
        kind = {HTTPStatus.CONFLICT.value: Conflict, HTTPStatus.NOT_FOUND.value: NotFound}.get(
            response.status, ApiError
        )
        raise kind(response.status, _read_error_message(await response.read()) or f"{method} {path}: {response.status}")

    async def _request(self, method: str, url: str, body: Json | None, headers: Json) -> aiohttp.ClientResponse:
        headers = headers | await self.credentials.get_headers()
        if method != "GET":
            self.before_write()
        response: aiohttp.ClientResponse = (
            await self._api.call_api(method, url, headers, body, None, REQUEST_TIMEOUT)
        ).response
        return response

    async def count_reply(self, request: Awaitable[aiohttp.ClientResponse]) -> aiohttp.ClientResponse:
        try:
            response = await request
        except API_FAILURES:
            self.on_reply(0)
            raise
        self.on_reply(response.status)
        return response


def _is_worth_retrying(method: str, status: int) -> bool:
    """A write that met a 5xx may have landed, so it is left to the next reconcile, which reads first."""
    return status in _NOT_PROCESSED or (method == "GET" and status >= HTTPStatus.INTERNAL_SERVER_ERROR)


def _read_error_message(reply: bytes) -> str:
    try:
        return str(json.loads(reply)["message"])
    except (ValueError, KeyError, TypeError):
        return reply[:500].decode(errors="replace")


def merge_patch(before: Json, after: Json) -> Json:
    """Returns the patch that turns one into the other, which is empty when they are equal."""
    patch: dict[str, Any] = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        if before.get(key) != value:
            nested = isinstance(value, dict) and isinstance(before.get(key), dict)
            patch[key] = merge_patch(before[key], value) if nested else value
    return patch


async def for_each(items: Iterable[Item], act: Callable[[Item], Awaitable[object]], at_once: int = AT_ONCE) -> None:
    """Acts on many items at once. After a failure it begins no more, and raises the earliest item's error."""
    waiting = list(items)
    remaining = enumerate(waiting)
    errors: dict[int, Exception] = {}

    async def drain() -> None:
        for position, item in remaining:
            if errors:
                return
            try:
                await act(item)
            except Exception as error:
                errors[position] = error

    await asyncio.gather(*(drain() for _ in range(min(at_once, len(waiting)))))
    if errors:
        raise errors[min(errors)]


async def retry_forever(request: Callable[[], Awaitable[Item]], activity: str, fatal: Container[int] = ()) -> Item:
    """Waits out an outage of the API server. Only a reply with a `fatal` status is raised."""
    while True:
        try:
            return await request()
        except API_FAILURES as error:
            if isinstance(error, ApiError) and error.status in fatal:
                raise
            log.warning("Cannot %s: %s", activity, str(error) or repr(error))
        await asyncio.sleep(OUTAGE_RETRY_SECONDS)


class CachedList(Generic[Item]):
    """Lists a cluster-scoped collection afresh each time, but parses only the objects that have changed."""

    def __init__(self, client: Client, path: str, parse: Callable[[Json], Item]) -> None:
        self._client, self._path, self._parse = client, path, parse
        self._known: dict[str, tuple[str, Item | None]] = {}

    async def read(self) -> dict[str, Item]:
        """Returns the objects by name. One that cannot be parsed is left out, and logged once."""
        self._known = {body["metadata"]["name"]: self._read_one(body) async for body in self._client.list(self._path)}
        return {name: item for name, (_, item) in self._known.items() if item is not None}

    def _read_one(self, body: Json) -> tuple[str, Item | None]:
        name, version = body["metadata"]["name"], body["metadata"]["resourceVersion"]
        if name in self._known and self._known[name][0] == version:
            return self._known[name]
        try:
            return version, self._parse(body)
        except ValueError as error:
            log.warning("Ignoring %s/%s: %s", self._path, name, sanitize(str(error), 500))
            return version, None
