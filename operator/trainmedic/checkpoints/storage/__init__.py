"""Reads and writes the place that holds a run's checkpoints: a folder, or a prefix in an object store.

base.py defines `Storage`, and what formats know of it. locations.py opens one of its two implementations:

    folder_storage.py   a folder, in which it follows no link. file_reader.py reads, and folders.py writes
    object_storage.py   a prefix in a bucket. object_reader.py reads, and bucket.py makes the requests
"""
