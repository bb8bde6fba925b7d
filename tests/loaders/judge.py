"""Asks trainmedic about a folder that a real library wrote."""

import os
import random

from trainmedic.checkpoints.verifier import verify_all

RESUMABLE = ("Verified", "Unchecked")


def judged(root, **options):
    """Each checkpoint with its entry, newest first."""
    return [(each.checkpoint, each.info) for each in verify_all(root, **options).results]


def newest(root, **options):
    return judged(root, **options)[0][1]


def verdicts(root, **options):
    return {entry.step: entry.verdict for _, entry in judged(root, **options)}


def resume_from(root, **options):
    return str(root / next(each.resume_from for each, entry in judged(root, **options) if entry.verdict in RESUMABLE))


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def damages(paths, count):
    """Flips a bit or cuts a file, yields which it did, and then mends it."""
    chance = random.Random(0)
    for _ in range(count):
        path = chance.choice([path for path in sorted(paths) if path.stat().st_size])
        data, status = path.read_bytes(), path.stat()
        at, kind = chance.randrange(len(data)), chance.choice(["flip", "flip", "cut"])
        rest = bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :] if kind == "flip" else b""
        path.write_bytes(data[:at] + rest)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        yield kind, f"{kind} {path.name} at {at}"
        path.write_bytes(data)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def loads(load):
    """What the loader gives, or None if it refuses."""
    try:
        return load()
    except KeyboardInterrupt:
        raise
    except BaseException:  # DCP's CheckpointException is no Exception
        return None
