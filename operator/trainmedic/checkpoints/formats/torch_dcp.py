"""In `torch.distributed.checkpoint`, a .distcp is `torch.save` zips back to back, and .metadata locates them."""

import io
import struct
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from trainmedic.api.constants import Verdict
from trainmedic.checkpoints.formats import safetensors, torch_zip, zips
from trainmedic.checkpoints.formats.base import (
    HEAD_BYTES,
    VERIFIED,
    CheckRequest,
    CheckResult,
    Corrupt,
    Format,
    FormatError,
    Incomplete,
    IndexClaim,
    Unsupported,
    pass_unchecked,
    read_written_head,
    require_size,
)
from trainmedic.checkpoints.formats.pickles import OTHER, PickleScanner, iter_pairs
from trainmedic.checkpoints.storage.base import Readable, SliceReader, as_stream

MAX_SLICES = 200_000
_MAX_OPCODES = 30_000_000
_START_BYTES = 1 << 16
_STALE_SECONDS = 30  # Clocks differ, and so does the order in which a copy is made.
_SLOWEST_COPY_BYTES_PER_SECOND = 5e6
_MAX_FILES_SAMPLED, _MAX_SCALAR_BYTES = 8, 4096
_ESSENTIAL = frozenset({"fqn", "offset", "length", "relative_path", "transform_descriptors"})
_STALE = CheckResult(
    Verdict.UNCHECKED,
    "is newer than the metadata: a later save into the same folder may have stopped part way",
    is_suspect=True,
)


class _Slice(NamedTuple):
    offset: int
    length: int
    name: str
    is_tensor: bool  # Other values are whatever bytes the planner made.
    transformed: bool  # Compression is one transform.


class _MetadataScanner(PickleScanner):
    """`storage_data` maps a MetadataIndex to a _StorageInfo, and each of the two is pickled as a dict."""

    def __init__(self) -> None:
        super().__init__(all_strings=True)
        self.slices: defaultdict[str, list[_Slice]] = defaultdict(list)
        self._count = 0
        self._item = ("", False)

    def is_essential(self, text: str) -> bool:
        return text in _ESSENTIAL or text.endswith((".distcp", ".safetensors"))

    def combine(self, opcode: str, operands: list[object]) -> object:
        if opcode != "SETITEMS" or len(operands) > 16:
            return OTHER
        state = {key: value for key, value in iter_pairs(operands) if key in _ESSENTIAL}
        match state:
            case {"relative_path": str(path), "offset": int(offset), "length": int(length)} if min(offset, length) >= 0:
                self._count += 1
                if self._count > MAX_SLICES:
                    raise Unsupported(f"lists more than {MAX_SLICES:,} slices")
                transformed = state.get("transform_descriptors") is not None
                self.slices[path].append(_Slice(offset, length, *self._item, transformed))
                self._item = ("", False)
            case {"fqn": name}:
                self._item = (name if isinstance(name, str) else "", state.get("offset") is not None)
        return OTHER


def check_metadata(source: Readable, request: CheckRequest) -> CheckResult:
    head = read_written_head(source)
    if not head.startswith(b"\x80") and head.isascii():
        return pass_unchecked("is no pickle")
    scanner = _MetadataScanner()
    try:
        scanner.scan(as_stream(source.chunks(0, source.size)), _MAX_OPCODES)
    except Unsupported as limit:
        return pass_unchecked(str(limit))
    for path in scanner.slices:
        request.neighbours.require(path)
    written = request.neighbours.modified(request.name)
    delays = {path: request.neighbours.modified(path) - written for path in scanner.slices}
    is_mixed, claims = _is_mix_of_two_saves(scanner.slices, delays, request), {}
    for path, slices in scanner.slices.items():
        doubt = _STALE if delays[path] > _STALE_SECONDS else None
        doubt = replace(_STALE, is_of_later_save=True) if is_mixed and delays[path] > 0 else doubt
        claims[path] = IndexClaim(partial(_check_listed, sorted(slices), doubt) if path.endswith(".distcp") else None)
    return CheckResult(Verdict.UNCHECKED, "has no checksum", claims)


def _is_mix_of_two_saves(
    slices: Mapping[str, list[_Slice]], delays: Mapping[str, float], request: CheckRequest
) -> bool:
    """A save over an older one keeps the old metadata until it ends, and old and new data both pass their checksums.

    A copy also leaves some files newer than the metadata. The optimizer's count of steps tells the two apart. Without
    one on both sides, the new files must have come later than any copy would have brought them.
    """
    new, old = [path for path in delays if delays[path] > 0], [path for path in delays if delays[path] <= 0]
    if not (new and old):
        return False
    new_steps, old_steps = (_read_optimizer_steps(slices, paths, request) for paths in (new, old))
    if new_steps and old_steps:
        return max(new_steps) > max(old_steps)
    size = sum(each.length for path in new for each in slices[path])
    return min(delays[path] for path in new) > _STALE_SECONDS + size / _SLOWEST_COPY_BYTES_PER_SECOND


def _read_optimizer_steps(
    slices: Mapping[str, list[_Slice]], paths: Sequence[str], request: CheckRequest
) -> set[float]:
    """Adam and its like count steps in a float32 for each parameter, and DCP spreads those over the ranks' files."""
    counts = {
        path: [each for each in slices[path] if each.name.endswith(".step") and each.length <= _MAX_SCALAR_BYTES]
        for path in paths
    }
    steps = set()
    for path in [path for path in paths if counts[path]][:_MAX_FILES_SAMPLED]:
        with suppress(FormatError), request.neighbours.open(path) as source:
            for each in [each for each in counts[path] if each.is_tensor][:_MAX_FILES_SAMPLED]:
                steps |= _read_scalar(source.read(each.offset, each.length))
    return steps


def _read_scalar(saved: bytes) -> set[float]:
    """Damage gives no value here, and is reported by the file's own check."""
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(saved)) as archive:
        (member,) = (each for each in archive.infolist() if each.filename.endswith("/data/0") and each.file_size == 4)
        return set(struct.unpack("<f", archive.read(member)))
    return set()


def list_nested_files(metadata: Readable) -> frozenset[str]:
    """Returns the data files that lie in subfolders, where s3torchconnector's prefix strategies put them."""
    scanner = _MetadataScanner()
    with suppress(FormatError):  # The file's own check reports this, if it is DCP's.
        if metadata.read(0, 1) == b"\x80":
            scanner.scan(as_stream(metadata.chunks(0, metadata.size)), _MAX_OPCODES)
    return frozenset(path for path in scanner.slices if "/" in path)


def has_tensor_at_start(metadata: Readable, tensor: str) -> bool:
    """Only the first tensors are searched, since scanning all of a large job's metadata takes many seconds."""
    return tensor.encode(errors="surrogateescape") in metadata.read(0, _START_BYTES)


def _check_listed(
    slices: list[_Slice], doubt: CheckResult | None, source: Readable, request: CheckRequest
) -> CheckResult:
    first_tensor = next((each for each in slices if each.is_tensor), None)
    if first_tensor and safetensors.has_signature(source.read(first_tensor.offset, HEAD_BYTES)):
        # With that serialization, every tensor of the file is in one safetensors at its end.
        _check_slices([each for each in slices if not each.is_tensor], source, request)
        return safetensors.check(SliceReader(source, first_tensor.offset, source.size - first_tensor.offset), request)
    require_size(source, max(each.offset + each.length for each in slices))
    checked = _check_slices(slices, source, request)
    if doubt:
        return doubt
    if checked is VERIFIED and sum(each.length for each in slices) != source.size:
        return pass_unchecked("holds bytes that the metadata does not list")
    return checked


def _check_slices(slices: list[_Slice], source: Readable, request: CheckRequest) -> CheckResult:
    worst, end = VERIFIED, 0
    for each in slices:
        if each.offset < end:
            raise Corrupt("has slices that overlap, by its metadata")
        end = each.offset + each.length
    require_size(source, end)
    for each in slices[-1:] if request.skim else slices:
        try:
            checked = _check_slice(each, SliceReader(source, each.offset, each.length), request)
        except Unsupported as limit:
            checked = request.pass_unscanned(f"has a slice that {limit}")
        except (Corrupt, Incomplete) as damage:
            raise type(damage)(f"has a slice at byte {each.offset:,} that {damage}") from None
        worst = checked if worst is VERIFIED else worst
    return worst


def _check_slice(each: _Slice, part: Readable, request: CheckRequest) -> CheckResult:
    if each.transformed:
        raise Unsupported("is compressed or otherwise transformed")
    head = part.read(0, HEAD_BYTES)
    if torch_zip.has_signature(head) or (part.size >= HEAD_BYTES and torch_zip.has_remains(part)):
        return torch_zip.check(part, request, each.name)
    if not each.is_tensor:
        return pass_unchecked("holds a value that has no checksum")
    read_written_head(part)
    raise Corrupt("is not what torch.save writes")


def check_unlisted(source: Readable, request: CheckRequest) -> CheckResult:
    """Checks a file that no metadata names. The end of each zip says where that zip starts."""
    if not source.size:
        return CheckResult(Verdict.UNCHECKED, is_unused=True)  # This rank had nothing to write.
    slices: list[_Slice] = []
    end = source.size
    while end and len(slices) < MAX_SLICES and (start := zips.find_start_of_last(source, end)) is not None:
        slices.append(_Slice(start, end - start, "", is_tensor=False, transformed=False))
        end = start
    if not slices and torch_zip.has_signature(source.read(0, HEAD_BYTES)):
        raise Incomplete(f"is cut short at {source.size:,} bytes")
    request.scan.is_enabled, request.scan.is_partial = (False, True)  # Without names, weights cannot be told apart.
    if not end:
        _check_slices(slices[::-1], source, request)
    return pass_unchecked("was checked without its metadata, so a tensor may be missing")


METADATA = Format("torch-dcp", check_metadata, r"^(__\d+)?\.metadata", is_index=True, is_extra=True)
DATA = Format("torch-dcp", check_unlisted, r"\.distcp")
