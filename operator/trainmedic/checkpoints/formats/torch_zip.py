"""Since PyTorch 1.6, `torch.save` writes a zip of one pickle and a member for each storage. Lightning uses it too."""

import io
import re
from collections.abc import Collection

from trainmedic.checkpoints.formats import summaries, torch_pickle, zips
from trainmedic.checkpoints.formats.base import (
    HEAD_BYTES,
    VERIFIED,
    CheckRequest,
    CheckResult,
    Corrupt,
    FileSummary,
    Format,
    FormatError,
    Incomplete,
    Unsupported,
    lock_if_large,
    pass_unchecked,
)
from trainmedic.checkpoints.formats.torch_pickle import PickleOutline
from trainmedic.checkpoints.storage.base import Readable, as_stream, drain

_TORCH_MEMBER = re.compile(
    r"[^/]*/(data\.pkl|data/\d+|byteorder|version|\.format_version|\.storage_alignment|\.data/(serialization_id|version))"
)
_MAX_SMALL_PICKLE_BYTES = 1024


def has_signature(head: bytes) -> bool:
    name = zips.parse_first_name(head)
    return head.startswith(zips.MAGIC) and (name is None or _TORCH_MEMBER.fullmatch(name) is not None)


def has_remains(source: Readable) -> bool:
    if 0 < source.size < len(zips.MAGIC):
        return zips.MAGIC.startswith(source.read(0, source.size))
    try:
        members = zips.read_directory(source)
    except FormatError:
        return False
    return any(member.name.partition("/")[2] == "data.pkl" for member in members)


def check(source: Readable, request: CheckRequest, name: str = "") -> CheckResult:
    """`name` is that of the saved value, where the file is a part of a larger checkpoint."""
    directory = zips.locate_directory(source)
    with lock_if_large(directory.members):
        return _check(source, zips.read_directory(source, directory), request, name)


def _check(source: Readable, members: list[zips.Member], request: CheckRequest, name: str) -> CheckResult:
    has_magic = source.read(0, len(zips.MAGIC)) == zips.MAGIC
    records = _index_records(members)
    has_checksums = any(member.crc for member in members)
    # `torch.serialization.skip_data` sums the rest, and leaves the tensors to be filled in later.
    keys = {member.offset: key[5:] for key, member in records.items() if key.startswith("data/") and member.size}
    unsummed_tensors = (
        has_checksums and bool(keys) and not any(member.crc for member in members if member.offset in keys)
    )

    # torch writes the pickle first, so reading it first is still a single pass.
    pickle = records.get("data.pkl")
    outline = pickle and _read_pickle(
        source, pickle, has_crc=has_checksums, name=name if request.scan.is_enabled else None
    )
    tensors = outline.tensors if isinstance(outline, PickleOutline) else {}
    is_blank = unsummed_tensors and not request.skim
    for member in members:
        if member is pickle or request.skim:
            continue
        key = keys.get(member.offset)
        chunks = zips.read_member(source, member, has_crc=has_checksums and not (unsummed_tensors and key))
        for chunk in request.scan.inspect(chunks, tensors[key]) if key in tensors else chunks:
            if is_blank and key:
                is_blank = not bytes(chunk).strip(b"\0")

    if not has_magic:
        raise Corrupt("does not start as a zip does")
    if outline is None:
        if all(_TORCH_MEMBER.fullmatch(member.name) for member in members):
            raise Incomplete("lacks data.pkl: the save was interrupted")
        raise Unsupported("is a zip that torch.save did not write")
    if "version" not in records and ".data/version" not in records:
        raise Incomplete("lacks its version record")
    if is_blank:
        raise Incomplete("has room for its tensors, but they were never written")
    request.scan.is_partial |= isinstance(outline, Unsupported) or outline.has_more_tensors
    if isinstance(outline, Unsupported):
        return pass_unchecked(f"{outline}, so its tensors were not counted")
    _require_storages(outline, records)
    return VERIFIED if has_checksums and not unsummed_tensors else pass_unchecked("was saved without checksums")


def read_outline(source: Readable, settings: Collection[str] = ()) -> PickleOutline:
    members = zips.read_directory(source)
    pickle = _index_records(members).get("data.pkl")
    if pickle is None:
        raise Incomplete("lacks data.pkl")
    outline = _read_pickle(source, pickle, has_crc=any(member.crc for member in members), settings=settings)
    if isinstance(outline, Unsupported):
        raise outline
    return outline


def summarize(source: Readable) -> FileSummary:
    try:
        members = zips.read_directory(source)
    except (Incomplete, Corrupt):
        if (stream := _open_leading_pickle(source)) is None:
            raise
        remains = summaries.summarize_pickle(stream)
        return FileSummary(remains.holds, remains.position, is_damaged=True)
    pickle = _index_records(members).get("data.pkl")
    if pickle is None:
        raise Incomplete("lacks data.pkl")
    chunks = zips.read_member(source, pickle, has_crc=any(member.crc for member in members))
    try:
        return summaries.summarize_pickle(as_stream(chunks))
    finally:
        drain(chunks)


def find_first_tensor(source: Readable) -> str:
    """Returns the dotted name of the first tensor of floats, or "" if there is none."""
    stream = _open_leading_pickle(source)
    tensors = torch_pickle.read_outline(stream, name="").tensors if stream else {}
    return next((views[0].name for views in tensors.values()), "")


def _open_leading_pickle(source: Readable) -> io.BufferedReader | None:
    """The pickle is written first, so it mostly outlives a cut."""
    head = source.read(0, HEAD_BYTES)
    start = zips.find_first_payload(head)
    if not (zips.parse_first_name(head) or "").endswith("/data.pkl") or start >= source.size:
        return None
    return as_stream(source.chunks(start, source.size - start))


def _index_records(members: list[zips.Member]) -> dict[str, zips.Member]:
    """Maps the members by the name that torch asks for. torch takes the top folder from the first member."""
    top = members[0].name.partition("/")[0] + "/" if members else ""
    return {member.name.removeprefix(top): member for member in members if member.name.startswith(top)}


def _read_pickle(
    source: Readable, member: zips.Member, *, has_crc: bool, name: str | None = None, settings: Collection[str] = ()
) -> PickleOutline | Unsupported:
    chunks = zips.read_member(source, member, has_crc=has_crc)
    try:
        if name and member.size <= _MAX_SMALL_PICKLE_BYTES:
            return torch_pickle.read_small_outline(b"".join(map(bytes, chunks)), name)
        return torch_pickle.read_outline(as_stream(chunks), name=name, settings=settings)
    except Unsupported as limit:
        return limit
    except Incomplete:
        raise Corrupt("has a pickle that does not end") from None
    finally:
        drain(chunks)  # A failed CRC is raised here, and outranks whatever the damaged pickle seemed to say.


def _require_storages(outline: PickleOutline, records: dict[str, zips.Member]) -> None:
    missing = sum(f"data/{key}" not in records for key in outline.storages)
    if missing:
        raise Incomplete(f"lacks {missing} of its {len(outline.storages)} tensor storages: the save was interrupted")
    for key, storage in outline.storages.items():
        if records[f"data/{key}"].size < storage.elements * (storage.element_bytes or 1):
            raise Corrupt(f"has fewer bytes in data/{key} than its pickle says")


FORMAT = Format("torch", check, has_signature=has_signature, has_remains=has_remains, summarize=summarize)
