"""Reads a zip strictly. `zipfile` forgives headers that disagree, where a loader may then read other bytes."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from zlib_ng import zlib_ng

from trainmedic.checkpoints.formats.base import Corrupt, Incomplete, Unsupported
from trainmedic.checkpoints.storage.base import Readable

MAGIC = b"PK\x03\x04"
MAX_MEMBERS = 200_000
_MAX_DIRECTORY_BYTES = 32 << 20

_END = struct.Struct("<4sHHHHIIH")
_LOCATOR = struct.Struct("<4sIQI")
_END64 = struct.Struct("<4sQ4xIIQQQQ")
_CENTRAL = struct.Struct("<4s4xHH4xIIIHHHH2xII")
_LOCAL = struct.Struct("<4s2xHH16xHH")
_IN_ZIP64 = 0xFFFFFFFF
_STORED, _DEFLATED = 0, 8
_HAS_DESCRIPTOR = 0x08
_ENCRYPTED_OR_PATCHED = 0x2061
_FOLDER_ATTRIBUTE = 0x10


class Member(NamedTuple):
    name: str
    flags: int
    method: int
    crc: int
    stored_size: int
    size: int
    offset: int  # The member's local header starts here.


class Directory(NamedTuple):
    members: int
    size: int
    offset: int


def read_directory(source: Readable, located: Directory | None = None) -> list[Member]:
    count, size, offset = located or locate_directory(source)
    if count > MAX_MEMBERS or size > _MAX_DIRECTORY_BYTES:
        raise Unsupported(f"has more than {MAX_MEMBERS:,} zip members, or a directory of more than 32 MiB")
    data = source.read(offset, size)
    members, at = [], 0
    try:
        for _ in range(count):
            member, at = _parse_central_entry(data, at)
            members.append(member)
    except struct.error:
        raise Corrupt("has a damaged zip directory") from None
    if at != size or len({member.name for member in members}) != count:
        raise Corrupt("has a damaged zip directory")
    # This also bounds the work: members that overlap could have the same bytes read any number of times.
    end = 0
    for member in sorted(members, key=lambda member: member.offset):
        if member.offset < end:
            raise Corrupt("has zip members that overlap")
        end = member.offset + _LOCAL.size + len(member.name) + member.stored_size
    if end > offset:
        raise Corrupt("has a zip member that runs into the directory")
    return members


def find_start_of_last(source: Readable, end: int) -> int | None:
    """Among zips that lie back to back, returns the start of the one that ends at `end`, or None if none does."""
    length = _END64.size + _LOCATOR.size + _END.size
    records = source.read(end - length, length) if end >= length else b""
    if not records[-_END.size :].startswith(b"PK\x05\x06"):
        return None
    if records.startswith(b"PK\x06\x06"):
        *_, size, offset = _END64.unpack_from(records)
    else:
        *_, size, offset, _ = _END.unpack(records[-_END.size :])
        length = _END.size
    start: int = end - length - size - offset
    return start if start >= 0 else None


def parse_first_name(head: bytes) -> str | None:
    """Returns the name of the first member, if the head holds all of it."""
    length = int.from_bytes(head[26:28], "little")
    return head[_LOCAL.size : _LOCAL.size + length].decode("latin-1") if len(head) >= _LOCAL.size + length else None


def find_first_payload(head: bytes) -> int:
    """Returns where the first member's bytes start, by its own header."""
    return _LOCAL.size + int.from_bytes(head[26:28], "little") + int.from_bytes(head[28:30], "little")


def read_member(source: Readable, member: Member, *, has_crc: bool) -> Iterator[memoryview]:
    """Yields a member's bytes. It raises Corrupt at the latest when they are used up."""
    start = find_payload(source, member)
    chunks = source.chunks(start, member.stored_size)
    crc = size = 0
    for chunk in _inflate(chunks, member) if member.method == _DEFLATED else chunks:
        crc = zlib_ng.crc32(chunk, crc)
        size += len(chunk)
        if size > member.size:
            break
        yield chunk
    if size != member.size:
        raise Corrupt(f"has a wrong size for {member.name}")
    if has_crc and crc != member.crc:
        raise Corrupt(f"fails the CRC-32 of {member.name}")
    if not has_crc and member.flags & _HAS_DESCRIPTOR:
        # With no CRC, only the descriptor shows that the payload lies where the headers say.
        expected = struct.pack("<4sII", b"PK\x07\x08", member.crc, member.stored_size & 0xFFFFFFFF)
        if source.read(start + member.stored_size, len(expected)) != expected:
            raise Corrupt(f"has headers that disagree about {member.name}")


def locate_directory(source: Readable) -> Directory:
    tail_offset = max(0, source.size - _END.size)
    tail = source.read(tail_offset, _END.size)
    if not tail.startswith(b"PK\x05\x06"):  # A comment may follow the end record.
        tail_offset = max(0, tail_offset - 0xFFFF)
        tail = source.read(tail_offset, source.size)
    at = tail.rfind(b"PK\x05\x06", 0, max(0, len(tail) - _END.size + 4))
    if at < 0:
        if tail[-_END.size - _LOCATOR.size :].startswith(b"PK\x06\x07"):
            raise Corrupt("has a damaged zip end record")
        raise Incomplete(f"is cut short at {source.size:,} bytes, before its zip directory")
    _, disk, first_disk, here, count, size, offset, _ = _END.unpack_from(tail, at)
    end = tail_offset + at
    is_sound = True
    if end >= _LOCATOR.size + _END64.size:
        records = source.read(end - _LOCATOR.size - _END64.size, _END64.size + _LOCATOR.size)
        signature, end_disk, end64, disks = _LOCATOR.unpack_from(records, _END64.size)
        if signature == b"PK\x06\x07":
            end -= len(records)
            classic = ((count, 0xFFFF), (size, _IN_ZIP64), (offset, _IN_ZIP64))
            signature, length, disk, first_disk, here, count, size, offset = _END64.unpack_from(records)
            is_sound = (signature, length, end_disk, end64, disks) == (b"PK\x06\x06", _END64.size - 12, 0, end, 1)
            pairs = zip(classic, (count, size, offset), strict=True)
            is_sound &= all(short in (full, overflow) for (short, overflow), full in pairs)
    if not is_sound or disk or first_disk or here != count or offset + size != end or count * _CENTRAL.size > size:
        raise Corrupt("has a damaged zip end record")
    return Directory(count, size, offset)


def _parse_central_entry(data: bytes, at: int) -> tuple[Member, int]:
    fields = _CENTRAL.unpack_from(data, at)
    signature, flags, method, crc, stored_size, size, name_length, extra_length, comment_length = fields[:9]
    disk, attributes, offset = fields[9:]
    extra_at = at + _CENTRAL.size + name_length
    name = data[at + _CENTRAL.size : extra_at].decode("latin-1")
    if _IN_ZIP64 in (size, stored_size, offset):
        size, stored_size, offset = _widen([size, stored_size, offset], data[extra_at : extra_at + extra_length])
    # torch reads nothing from a member that is marked as a folder, and returns uninitialised memory for it.
    marked_as_folder = attributes & _FOLDER_ATTRIBUTE and not name.endswith("/")
    if signature != b"PK\x01\x02" or disk or marked_as_folder:
        raise Corrupt("has a damaged zip directory")
    return Member(name, flags, method, crc, stored_size, size, offset), extra_at + extra_length + comment_length


def _widen(values: list[int], extra: bytes) -> list[int]:
    """Replaces each value that overflowed with the one in the zip64 extra field."""
    overflowed = values.count(_IN_ZIP64)
    at = 0
    while overflowed:
        tag, length = struct.unpack_from("<HH", extra, at)
        at += 4 + length
        if tag == 1 and at <= len(extra):
            wide = iter(struct.unpack_from(f"<{overflowed}Q", extra[at - length : at]))
            return [next(wide) if value == _IN_ZIP64 else value for value in values]
    return values


def find_payload(source: Readable, member: Member) -> int:
    header = source.read(member.offset, _LOCAL.size + len(member.name))
    signature, flags, method, name_length, extra_length = _LOCAL.unpack_from(header)
    found = (signature, flags, method, name_length, header[_LOCAL.size :].decode("latin-1"))
    if found != (MAGIC, member.flags, member.method, len(member.name), member.name):
        raise Corrupt(f"has headers that disagree about {member.name}")
    if flags & _ENCRYPTED_OR_PATCHED or method not in (_STORED, _DEFLATED):
        raise Unsupported("is a zip that is encrypted, or compressed by a method other than deflate")
    return member.offset + len(header) + int(extra_length)


def _inflate(chunks: Iterator[memoryview], member: Member) -> Iterator[memoryview]:
    inflater = zlib_ng.decompressobj(-15)
    try:
        for chunk in chunks:
            pending = bytes(chunk)
            while not inflater.eof and (data := inflater.decompress(pending, 1 << 20)):
                yield memoryview(data)
                pending = inflater.unconsumed_tail
    except zlib_ng.error:  # type: ignore[misc]  # Its stub declares an instance.
        raise Corrupt(f"has damaged compressed data in {member.name}") from None
