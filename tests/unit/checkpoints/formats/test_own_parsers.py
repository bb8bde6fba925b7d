"""Reports, bulletins, seals and pointer files come from where anyone can write."""

import json
import random

import pytest

from tests.unit.checkpoints.runs import SAMPLES
from trainmedic.api.constants import Verdict
from trainmedic.checkpoints import pointer_formats
from trainmedic.checkpoints.pointer_formats import TensorFlowState
from trainmedic.checkpoints.reports import CheckpointInfo, SidecarReport, VerifierOutcome, VerifierReport
from trainmedic.checkpoints.seals import store
from trainmedic.checkpoints.seals.store import Seal, SealedFile, file_name

GOOD = CheckpointInfo("a/ckpt_2.pt", 2, Verdict.VERIFIED, resume_from="a", version="ab", digest="cd")
BAD = CheckpointInfo("ckpt_3.pt", 3, Verdict.CORRUPT, "why")
MESSAGES = [
    VerifierReport(VerifierOutcome.RESUME, GOOD, (BAD,), (BAD.path,), misread=True),
    SidecarReport(GOOD, (BAD,), "full"),
]
SEAL = Seal("a", {"a/b": SealedFile(2000, 5, "0123456789abcdef" * 2, unwritten_ranges=((0, 100), (1900, 2000)))})
ODD_VALUES = [None, True, -1, 2**64, 1.5, float("nan"), "", "..", "/a", "\ud800", "\0", [], [[]], [[1]], {}, {"": {}}]
ROUNDS = 1500


def mangled(data, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data) + 1)
        filler = chance.choice([b"", chance.randbytes(1), b'"', b"\\", b"\n", b"9" * 5000, b"[" * 3000, data[:at]])
        data = data[:at] + filler + data[at + chance.choice([0, 1, 9, len(data)]) :]
    return data


def with_an_odd_value(value, chance):
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    copy = value.copy()
    key = chance.choice(list(value)) if isinstance(value, dict) else chance.randrange(len(value))
    copy[key] = with_an_odd_value(value[key], chance)
    return copy


def accepted(decode, texts):
    results = []
    for text in texts:
        try:
            results.append(decode(text))
        except ValueError:
            continue
    assert len(results) < len(texts)
    return results


@pytest.mark.parametrize("message", MESSAGES, ids=["report", "bulletin"])
def test_a_message_is_refused_or_can_be_sent_on(message):
    chance, text, decode = random.Random(1), message.encode(), type(message).decode
    texts = [mangled(text.encode(), chance).decode(errors="replace") for _ in range(ROUNDS)]
    texts += [json.dumps(with_an_odd_value(json.loads(text), chance)) for _ in range(ROUNDS)]
    for result in accepted(decode, texts):
        decode(result.encode())


def test_a_damaged_seal_is_never_taken_for_another():
    chance = random.Random(2)
    texts = [mangled(SEAL.encode(), chance) for _ in range(ROUNDS)]
    assert all(result == SEAL for result in accepted(Seal.decode, texts))


def test_a_seal_with_a_true_checksum_is_still_checked():
    chance, fields = random.Random(3), json.loads(SEAL.encode())
    del fields["checksum"]
    odd = [each for _ in range(ROUNDS) if isinstance(each := with_an_odd_value(fields, chance), dict)]
    texts = [json.dumps(each | {"checksum": store.compute_checksum(each)}).encode() for each in odd]
    for result in accepted(Seal.decode, texts):
        assert Seal.decode(result.encode()) == result
        assert file_name(result.checkpoint).endswith(".json")


def test_whatever_is_read_from_a_pointer_can_be_written_back():
    chance, clean = random.Random(4), (SAMPLES / "tf_bundle/checkpoint").read_bytes()
    for _ in range(ROUNDS):
        data = chance.choice([b"", b"", b"\xef\xbb\xbf", b"\xff\xfe"]) + mangled(clean, chance)
        state = TensorFlowState.parse(data)
        again = TensorFlowState.parse(state.encode())
        assert (again.current, again.history, again.timestamps) == (state.current, state.history, state.timestamps)
        for name in (pointer_formats.DEEPSPEED, pointer_formats.MEGATRON):
            assert pointer_formats.read_target(name, mangled(b"300\n", chance)).isprintable()


@pytest.mark.parametrize("line", [b" ", b'"\\', b"a:", b"a: 1 ", b'a: "'], ids=repr)
def test_a_long_line_is_no_hang(line):
    assert TensorFlowState.parse(b"a: 1" + line * 200_000 + b"!").torn
