"""Makes the requests to one bucket through obstore, tries them again, and says in plain words why one failed.

obstore's own messages quote the request's URL and the reply, where a signature or a token may stand. So none of their
text is passed on, apart from the status and the store's name for the error.
"""

import os
import random
import re
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import obstore
from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore, S3Store

from trainmedic.checkpoints.storage.base import FolderChanged, ObjectEntry, StoreError

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta, PutMode

RETRY_SECONDS = 20.0
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 4.0
_MIN_PART_BYTES = 8 << 20
_MAX_PARTS = 10_000
_EPOCH = datetime.fromtimestamp(0, UTC)
_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>([A-Za-z]{1,64})</Code>")
_BAD_CERTIFICATE = re.compile(r"(InvalidCertificate)\(\s*(?:Other\w*\(\s*)*([A-Za-z]{1,64})")
_VARIABLE_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_ENDPOINT_SUFFIXES = (
    "AWS_ENDPOINT",
    "_ENDPOINT_URL",
    "_ENDPOINT_URL_S3",
    "AZURE_ENDPOINT",
    "_STORAGE_ENDPOINT",
    "_BASE_URL",
)
_ENDPOINT = re.compile(r"https?://[\w.:\[\]-]+(/[\w./~-]*)?", re.ASCII)
_FAILED_DELETE = re.compile(r"\(code: (?:(\d{3})|([A-Za-z]{1,64}))\)")
_DELETE_STATUSES = {"AccessDenied": 403, "InternalError": 500, "SlowDown": 503}
_THROTTLED = frozenset({"SlowDown", "ServerBusy"})
_EXPIRED = frozenset({"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"})
_NO_BUCKET = frozenset({"NoSuchBucket", "ContainerNotFound"})
# obstore would try neither expired credentials again, nor a listing whose reply breaks off.
_NO_RETRIES = {
    "max_retries": 0,
    "retry_timeout": timedelta(0),
    "backoff": {"init_backoff": timedelta(0), "max_backoff": timedelta(0), "base": 2},
}

_Client = S3Store | GCSStore | AzureStore
_Result = TypeVar("_Result")


class Bucket:
    """Every method raises StoreError. Those that take a `path` raise FolderChanged if the object is not as listed."""

    def __init__(self, scheme: str, name: str) -> None:
        self.scheme, self.name = scheme, name
        self._client: _Client | None = None

    def list(self, prefix: str) -> dict[str, ObjectEntry]:
        """Returns what lies directly below the prefix, by name, from as many pages as that takes."""
        listed = self._request(lambda client: client.list_with_delimiter(prefix or None))
        # A console marks a folder with an empty object of the folder's own name.
        entries = [_parse_entry(meta) for meta in listed["objects"] if meta["path"] != prefix]
        entries += [ObjectEntry(key.rpartition("/")[2], is_prefix=True) for key in listed["common_prefixes"]]
        return {entry.name: entry for entry in entries}

    def head(self, key: str, version_id: str = "") -> ObjectEntry | None:
        options: GetOptions = {"head": True, "version": version_id} if version_id else {"head": True}
        try:
            return self._request(lambda client: _parse_entry(client.get(key, options=options).meta), key)
        except FolderChanged:
            return None

    def read(self, key: str, entry: ObjectEntry, start: int, end: int, path: str) -> tuple[memoryview, str]:
        """Returns those bytes of the listed version, and that version's ID if the bucket keeps versions."""
        options: GetOptions = {"range": (start, end), "if_match": entry.etag} if end else {"if_match": entry.etag}
        if entry.version_id:
            options["version"] = entry.version_id

        def get(client: _Client) -> tuple[memoryview, str]:
            reply = client.get(key, options=options)
            found = _parse_entry(reply.meta)
            if (found.etag, found.st_size) != (entry.etag, entry.st_size):  # Some stores ignore If-Match.
                raise FolderChanged(path)
            data = memoryview(reply.bytes())
            if len(data) != end - start:
                raise ConnectionError
            return data, found.version_id

        return self._request(get, path)

    def write(self, key: str, data: bytes, mode: "PutMode", path: str) -> str:
        """Returns the new ETag."""
        written = self._request(lambda client: client.put(key, data, mode=mode, use_multipart=False), path)
        return _quote(written["e_tag"])

    def upload(self, key: str, size: int, read: Callable[[], Iterable[memoryview]]) -> None:
        """Writes an object of any size in bounded memory. It appears only once all of it has arrived."""
        part_bytes = max(_MIN_PART_BYTES, size // _MAX_PARTS + 1)

        def put(client: _Client) -> None:
            # A `with` block would close it after a failed read too, and so commit a short object.
            writer = obstore.open_writer(client, key, buffer_size=part_bytes, max_concurrency=2)
            for chunk in read():
                writer.write(bytes(chunk))
            writer.close()

        self._request(put)

    def delete(self, key: str, path: str) -> None:
        self._request(lambda client: client.delete(key), path)

    def _request(self, send: Callable[[_Client], _Result], path: str | None = None) -> _Result:
        deadline, pause = None, _FIRST_PAUSE_SECONDS
        while True:
            client = self._client = self._client or _connect(self.scheme, self.name)
            try:
                return send(client)
            except (BaseError, OSError) as error:
                status, code = _parse_failure(error)
            if path is not None and status in (404, 412, 416) and code not in _NO_BUCKET:
                raise FolderChanged(path)
            if path is not None and code == "BlobAlreadyExists":
                raise FolderChanged(path)
            cause, is_transient = _explain_failure(status, code)
            deadline = deadline or time.monotonic() + RETRY_SECONDS
            if not is_transient or time.monotonic() >= deadline:
                raise StoreError(cause, is_denied=status == 403)
            if _has_expired(status, code):
                self._client = None  # A new client asks for its credentials again.
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _parse_failure(error: Exception) -> tuple[int | None, str]:
    """Returns the reply's status, if there was a reply, and the store's name for the error."""
    text = str(error)
    if "Encountered illegal character sequence" in text or "contained empty path segment" in text:
        raise StoreError("a key below it holds '//', '.' or '..' as a folder, or a control character") from None
    status, code = _STATUS.search(text), _CODE.search(text)
    if not status and (failed := _FAILED_DELETE.search(text)):  # A batch succeeds, and says how each object fared.
        return int(failed[1] or _DELETE_STATUSES.get(failed[2], 400)), failed[2] or ""
    if not status and "Received redirect" in text:
        return 301, ""
    if not status and (refused := _BAD_CERTIFICATE.search(text)):
        return None, ": ".join(refused.groups())
    return int(status[1]) if status else None, code[1] if code else ""


def _has_expired(status: int | None, code: str) -> bool:
    return status == 401 or code in _EXPIRED


def _explain_failure(status: int | None, code: str) -> tuple[str, bool]:
    """Returns the cause, and whether trying again may help."""
    if code.startswith("InvalidCertificate:"):
        return f"the certificate of the store, or of the service that gives its credentials, is refused ({code})", True
    if status is None:
        return "the connection to the store, or to the service that gives its credentials, keeps failing", True
    reply = f"(HTTP {status} {code})" if code else f"(HTTP {status})"
    if status == 429 or code in _THROTTLED:
        return f"the store keeps throttling requests {reply}", True
    if _has_expired(status, code):
        return f"the credentials have expired or are not valid {reply}", True
    if status >= 500 or status == 408 or code in ("RequestTimeout", "ConditionalRequestConflict"):
        return f"the store keeps failing {reply}", True
    if status == 403:
        return f"the store denies access {reply}", False
    if status == 404:
        return f"the bucket does not exist {reply}", False
    if status == 301:
        return f"the bucket is in another region: set AWS_REGION {reply}", False
    return f"the store refuses the request {reply}", False


def _parse_entry(meta: "ObjectMeta") -> ObjectEntry:
    return ObjectEntry(
        meta["path"].rpartition("/")[2],
        meta["size"],
        (meta["last_modified"] - _EPOCH) // timedelta(microseconds=1) * 1000,
        _quote(meta["e_tag"]),
        "" if meta["version"] in (None, "null") else meta["version"] or "",  # S3 overwrites a "null" version.
    )


def _quote(etag: str | None) -> str:
    """Azure quotes an ETag in a header, and not in a listing."""
    if not etag:
        raise StoreError("the store gives no ETag, so a read cannot be pinned to one version")
    return etag if etag.endswith('"') else f'"{etag}"'


def _connect(scheme: str, name: str) -> _Client:
    """obstore reads most of the clouds' variables itself. It uses HTTP only for an endpoint that is given so."""
    options: dict[str, Any] = {"client_options": {"allow_http": True}, "retry_config": _NO_RETRIES}
    _check_variables(_VARIABLE_PREFIXES[scheme])
    try:
        if scheme == "gs":
            return GCSStore(name, **options)
        if scheme == "az":
            return AzureStore(name, **read_azure_settings(os.environ), **options)
        if authorities := os.environ.get("AWS_CA_BUNDLE"):
            options["client_options"]["root_certificate"] = _read_authorities(authorities)
        if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
            options["endpoint"] = endpoint.rstrip("/")
        return S3Store(name, **options)
    except (BaseError, OSError, ValueError):
        raise StoreError("the variables that give the store's account, credentials or endpoint are not valid") from None


def _read_authorities(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise StoreError(f"the file that AWS_CA_BUNDLE names cannot be read: {error.strerror}") from None


def read_azure_settings(variables: Mapping[str, str]) -> dict[str, Any]:
    """Azure's own tools take these variables, and obstore does not."""
    pairs = (each.partition("=") for each in variables.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    fields = {name.lower(): value for name, _, value in pairs}
    account = fields.get("accountname") or variables.get("AZURE_STORAGE_ACCOUNT")
    endpoint = fields.get("blobendpoint", "").rstrip("/")
    if not endpoint and account and (suffix := fields.get("endpointsuffix")):
        endpoint = f"{fields.get('defaultendpointsprotocol', 'https')}://{account}.blob.{suffix}"
    if endpoint and not _ENDPOINT.fullmatch(endpoint):
        raise StoreError("the endpoint in AZURE_STORAGE_CONNECTION_STRING is no http:// or https:// URL")
    signature = fields.get("sharedaccesssignature")
    settings = {
        # obstore insists on an account, although it makes no use of one with an endpoint and a signature.
        "account_name": account or ("unused" if endpoint and signature else None),
        "account_key": fields.get("accountkey") or variables.get("AZURE_STORAGE_KEY"),
        "sas_key": signature,
        "endpoint": endpoint,
    }
    return {name: value for name, value in settings.items() if value}


def _check_variables(prefix: str) -> None:
    """obstore panics on its first request with an endpoint that is no URL, or a key that no header can hold."""
    for name, value in os.environ.items():
        if not name.startswith(prefix) or not value:
            continue
        if name.endswith(_ENDPOINT_SUFFIXES) and not _ENDPOINT.fullmatch(value):
            raise StoreError(f"{name} is no http:// or https:// URL")
        if not value.isprintable() and not value.startswith("{"):  # Google's key is a JSON document.
            raise StoreError(f"{name} holds a line break or another control character")
