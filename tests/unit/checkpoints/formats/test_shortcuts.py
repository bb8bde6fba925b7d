"""Each faster path gives what the ordinary one gives."""

import ctypes
import io
import random
import zipfile

import google_crc32c
import pytest

from tests.unit.checkpoints.saves import serialise, torch, uses_torch
from trainmedic.checkpoints.formats import binary, torch_pickle


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_crc32c_is_the_same_whatever_holds_the_bytes(monkeypatch, is_hidden):
    if is_hidden:
        monkeypatch.setattr(ctypes, "CDLL", lambda _: object())
    monkeypatch.setattr(binary, "_find_unlocked_crc32c", binary._find_unlocked_crc32c.__wrapped__)
    data = random.Random(1).randbytes(1 << 20)
    window = memoryview(bytearray(data))
    pieces = [window[:3], window[3:300_001], memoryview(data)[300_001:600_000], window[600_000:], b""]
    assert binary.compute_crc32c(pieces) == google_crc32c.value(data)


@uses_torch
def test_values_with_the_same_pickle_keep_their_own_names():
    for value in (torch.ones(3), {"inner": [torch.ones(2, 2)], "other": torch.ones(4)}):
        with zipfile.ZipFile(io.BytesIO(serialise(value))) as archive:
            pickle = archive.read(archive.namelist()[0])
        for name in ("first.weight", "second.weight"):
            expected = torch_pickle.read_outline(io.BufferedReader(io.BytesIO(pickle)), name=name)
            assert expected.tensors
            assert torch_pickle.read_small_outline(pickle, name) == expected
