"""Lists and watches one selection of objects, which may be begun and ended at any time.

kopf takes one selector for each resource and its namespaces once, at its start. Neither will do for pods that are
chosen by their own label or by their namespace's.
"""

import asyncio
import contextlib
import json
import logging
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from http import HTTPStatus

from trainmedic.api.base import Json
from trainmedic.kube.client import API_FAILURES, REQUEST_TIMEOUT, ApiError, Client
from trainmedic.util.logs import strip_message

# The server ends each watch before the client would give up on it.
WATCH_SECONDS = REQUEST_TIMEOUT - 5
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.5, 30

log = logging.getLogger(__name__)


@dataclass
class Watch:
    client: Client
    path: str
    on_change: Callable[[Json], None]
    on_removal: Callable[[str, Json | None], None]
    """Takes the UID of an object that has left the selection, and its last state if a watch carried that."""
    on_listed: Callable[[], None]
    selector: str = ""
    fields: str = ""
    is_listed: bool = False
    uids: set[str] = field(default_factory=set)
    _version: str = ""

    async def run(self) -> None:
        """Never returns. A refusal is tried again too, since the right or the CRD may be added at any time."""
        delay = FIRST_RETRY_SECONDS
        while True:
            try:
                self._version = self._version or await self._list()
                await self._follow()
                delay = FIRST_RETRY_SECONDS
            except API_FAILURES as error:
                is_refused = isinstance(error, ApiError) and error.status < HTTPStatus.INTERNAL_SERVER_ERROR
                if isinstance(error, ApiError) and error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
                    self._version = ""  # The server no longer has that version, or never had it.
                else:
                    log.warning("Cannot watch %s: %s", self.path, str(error) or repr(error))
                # Logs are lost while nothing watches, so only a refusal is worth a long wait.
                delay = min(2 * delay, LONGEST_RETRY_SECONDS if is_refused else 2)
            await asyncio.sleep(delay if delay > FIRST_RETRY_SECONDS else 0.05)

    async def _list(self) -> str:
        missing, version = set(self.uids), ""
        async for page in self.client.list_pages(self.path, self.selector, fields=self.fields):
            version = page["metadata"]["resourceVersion"]
            for body in page.pop("items", None) or []:
                missing.discard(body["metadata"]["uid"])
                self._report(body, is_removed=False)
        for uid in missing:
            self.uids.discard(uid)
            self.on_removal(uid, None)
        self.is_listed = True
        self.on_listed()
        return version

    async def _follow(self) -> None:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        query |= {"resourceVersion": self._version, "labelSelector": self.selector, "fieldSelector": self.fields}
        async with contextlib.aclosing(_split_lines(self.client.stream(self.path, query))) as lines:
            async for line in lines:
                try:
                    event = json.loads(line)
                except ValueError:
                    raise ApiError(HTTPStatus.BAD_GATEWAY, "the reply is not a watch") from None
                body = event["object"]
                if event["type"] == "ERROR":
                    raise ApiError(body.get("code", HTTPStatus.GONE), body.get("message", ""))
                self._version = body["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._report(body, is_removed=event["type"] == "DELETED")

    def _report(self, body: Json, *, is_removed: bool) -> None:
        uid = body["metadata"]["uid"]
        try:
            if is_removed:
                self.uids.discard(uid)
                self.on_removal(uid, body)
            else:
                self.uids.add(uid)
                self.on_change(body)
        except Exception as error:  # One tenant's odd object must not end the watch of everyone's.
            log.error("Ignoring an object of %s", self.path, exc_info=strip_message(error))


async def _split_lines(chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    rest = b""
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            *lines, rest = (rest + chunk).split(b"\n")
            for line in filter(None, lines):
                yield line
