"""Opens the storage that a path or a URL names."""

import re
from pathlib import Path

from trainmedic.checkpoints.storage.base import Storage
from trainmedic.checkpoints.storage.folder_storage import FolderStorage

Location = Storage | Path | str

_SCHEMES = ("s3", "gs", "az")
_BUCKET = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


def open_storage(location: Location, *, spares_cache: bool = False) -> Storage:
    """Raises ValueError for a URL that cannot be used. It sends no request."""
    if isinstance(location, Storage):
        return location
    if isinstance(location, Path) or "://" not in location:
        return FolderStorage(Path(location), spares_cache=spares_cache)
    scheme, bucket, prefix = parse_url(location)
    # A helper pod that reads a folder must not wait for obstore to load.
    from trainmedic.checkpoints.storage.bucket import Bucket
    from trainmedic.checkpoints.storage.object_storage import ObjectStorage

    return ObjectStorage(Bucket(scheme, bucket), prefix)


def parse_url(url: str) -> tuple[str, str, str]:
    """The messages do not quote the URL, since a mistaken one may hold a key or a signature."""
    scheme, _, rest = url.partition("://")
    bucket, _, prefix = rest.rstrip("/").partition("/")
    if scheme not in _SCHEMES:
        raise ValueError("a URL must start with s3://, gs:// or az://")
    if "?" in rest:
        raise ValueError("a URL must not hold '?'. Credentials and the endpoint go in variables")
    if not _BUCKET.fullmatch(bucket):
        raise ValueError(f"a URL must be {scheme}://BUCKET/PREFIX, with credentials and the endpoint in variables")
    if not prefix.isprintable() or (prefix and {"", ".", ".."} & set(prefix.split("/"))):
        raise ValueError("a URL must not hold '//', '.' or '..' as a folder, or a control character")
    return scheme, bucket, prefix
