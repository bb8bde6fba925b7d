"""Gives each checkpoint a verdict, and decides from the verdicts what the job should do.

`CheckpointVerifier` in checkpoint_verifier.py takes a checkpoint through these steps, and through them again past the
page cache if it looks bad:

    format_checker.py       checks each file by its format
    ../seals/comparison.py  compares those results with the seal
    siblings.py             judges opaque files and NaN by comparison with other saves
    results.py              combines the files' results into one verdict, and the verdicts into a report

shares.py splits the first of those steps among several readers. progress.py follows the bytes, and can cap them.
"""
