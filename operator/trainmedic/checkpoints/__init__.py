"""Finds checkpoints and proves them good, without a framework and without unpickling.

Every restart waits for a helper pod that runs this code, so nothing here imports pydantic. Start at one of these:

    verifier.py   chooses what to resume from, and changes nothing
    rollback.py   repoints loaders and sets damage aside. No other code moves a user's files
    sidecar.py    checks, seals and copies each save beside a running trainer, with the help of observer.py
    sealing.py    takes seals, for the sidecar and for `trainmedic seal`
    readers.py    spreads the reading of a large checkpoint over a gang's sidecars
    upkeep.py     keeps a copy of a lone checkpoint in copies.py's store, and deletes torn saves when space is short
    versions.py   finds the older version that stands in for that copy in an object store
    rejections.py records what a rollback could not move, so that listings leave it out
    reports.py    defines what those tell the controller. attempts.py tells an attempt's saves from older ones

A folder goes through three steps. Each package's own docstring lists its modules.

    discovery/    finds the checkpoints, newest first
    verify/       gives each a verdict, and picks the one to resume from
    pointers.py   works out what `latest` and the like must then say, in the syntax of pointer_formats.py

The steps draw on these packages:

    formats/      knows what one file must look like
    layouts/      knows which files one framework's save must have
    seals/        keeps digests for the formats that carry no checksum
    storage/      reads and writes a folder or an object store, behind one interface
"""
