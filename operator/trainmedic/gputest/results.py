"""What the test reports, and the rules that choose between Passed, Failed and NotRun.

Failed accuses the hardware and Passed clears it, so each needs evidence. Everything else is NotRun.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from trainmedic.api.base import Model
from trainmedic.api.units import GIB

MAX_EXAMPLES = 16


class Outcome(StrEnum):
    PASSED = "Passed"
    FAILED = "Failed"
    NOT_RUN = "NotRun"


class WrongWord(Model):
    offset: int
    """The offset counts bytes from the start of the tested memory. The driver does not reveal physical addresses."""
    pattern: str
    expected: str
    actual: str
    bits: list[int]


class WrongAnswer(Model):
    multiprocessor: int
    unit: str
    expected: str
    actual: str
    bits: list[int]


class GpuDescription(Model):
    index: int
    name: str
    uuid: str
    pci_address: str
    total_bytes: int
    multiprocessors: int


class GpuResult(Model):
    gpu: GpuDescription
    result: Outcome
    message: str
    tested_bytes: int = 0
    bytes_per_second: int = 0
    seconds: float = 0
    wrong_word_count: int = 0
    wrong_words: Sequence[WrongWord] = ()
    wrong_answer_count: int = 0
    wrong_answers: Sequence[WrongAnswer] = ()


class MachineResult(Model):
    result: Outcome
    message: str
    gpus: Sequence[GpuResult] = ()


class GpuList(Model):
    gpus: Sequence[GpuDescription] = ()
    problem: str = ""


@dataclass
class Observations:
    """What the test of one GPU has seen so far."""

    tested_bytes: int = 0
    moved_bytes: int = 0
    moving_seconds: float = 0
    found_planted_flip: bool = False
    wrong_word_count: int = 0
    wrong_words: list[WrongWord] = field(default_factory=list)
    multiprocessors: set[int] = field(default_factory=set)
    right_warps: int = 0
    wrong_answers: list[WrongAnswer] = field(default_factory=list)
    has_ecc_error: bool = False
    problem: str = ""
    """The problem says what ended the test early."""


def format_word(word: int) -> str:
    """Words are reported as text, since many readers of JSON round a number of 64 bits."""
    return f"{word:#018x}"


def format_bits(bits: Sequence[int]) -> str:
    return f"bit{'s' * (len(bits) > 1)} {', '.join(map(str, bits))}"


def list_differing_bits(expected: int, actual: int) -> list[int]:
    return [bit for bit in range(64) if (expected ^ actual) >> bit & 1]


def judge_gpu(gpu: GpuDescription, seen: Observations, seconds: float) -> GpuResult:
    outcome, message = _choose_outcome(gpu, seen)
    wrong_answers = seen.wrong_answers if seen.right_warps else []
    return GpuResult(
        gpu=gpu,
        result=outcome,
        message=message,
        tested_bytes=seen.tested_bytes,
        bytes_per_second=round(seen.moved_bytes / seen.moving_seconds) if seen.moving_seconds else 0,
        seconds=round(seconds, 2),
        wrong_word_count=seen.wrong_word_count,
        wrong_words=seen.wrong_words[:MAX_EXAMPLES],
        wrong_answer_count=len(wrong_answers),
        wrong_answers=list({(each.multiprocessor, each.unit): each for each in wrong_answers}.values())[:MAX_EXAMPLES],
    )


def _choose_outcome(gpu: GpuDescription, seen: Observations) -> tuple[Outcome, str]:
    # With ECC on, bad memory ends the kernel instead of giving a wrong word. That is the card's own finding.
    if seen.has_ecc_error:
        return Outcome.FAILED, "The driver reported an uncorrectable ECC error"
    if not seen.found_planted_flip:
        return Outcome.NOT_RUN, seen.problem or "The test did not find the flip that it planted"
    if seen.wrong_word_count:
        return Outcome.FAILED, "The memory did not hold what was written"
    if seen.wrong_answers and seen.right_warps:
        return Outcome.FAILED, "The arithmetic gave wrong answers"
    if seen.problem:
        return Outcome.NOT_RUN, seen.problem
    if not seen.right_warps:
        return Outcome.NOT_RUN, "No multiprocessor gave the known answers, so the test itself may be wrong"
    if len(seen.multiprocessors) < gpu.multiprocessors:
        return (
            Outcome.NOT_RUN,
            f"Only {len(seen.multiprocessors)} of {gpu.multiprocessors} multiprocessors ran the test",
        )
    return Outcome.PASSED, "The memory held every pattern, and every multiprocessor gave the known answers"


def judge_machine(gpus: Sequence[GpuResult], problem: str) -> MachineResult:
    if not gpus:
        return MachineResult(result=Outcome.NOT_RUN, message=problem or "The driver lists no GPU")
    for outcome, verb in ((Outcome.FAILED, "failed"), (Outcome.NOT_RUN, "could not be tested")):
        if indices := [str(each.gpu.index) for each in gpus if each.result is outcome]:
            subject = f"GPU{'s' * (len(indices) > 1)} {', '.join(indices)}"
            return MachineResult(result=outcome, message=f"{subject} {verb}", gpus=gpus)
    return MachineResult(result=Outcome.PASSED, message="Every GPU passed", gpus=gpus)


def summarize_machine(machine: MachineResult) -> str:
    """Returns one line. Its end may be cut off, so every GPU that did not pass is named before any detail."""
    if machine.result is Outcome.PASSED:
        tested = sum(each.tested_bytes for each in machine.gpus)
        total = sum(each.gpu.total_bytes for each in machine.gpus)
        multiprocessors = sum(each.gpu.multiprocessors for each in machine.gpus)
        return (
            f"{machine.result}: On {len(machine.gpus)} GPU{'s' * (len(machine.gpus) > 1)}, {tested / GIB:.1f} of"
            f" {total / GIB:.1f} GiB held every pattern, and {multiprocessors} multiprocessors gave the known answers"
        )
    details = [_summarize_gpu(each) for each in machine.gpus if each.result is machine.result]
    return ". ".join([f"{machine.result}: {machine.message}", *details])


def _summarize_gpu(each: GpuResult) -> str:
    clauses = [f"GPU {each.gpu.index} ({each.gpu.uuid}): {each.message}"]
    for word in each.wrong_words[:1]:
        clauses.append(f"offset {word.offset:#x}, {format_bits(word.bits)} (wrong words: {each.wrong_word_count:,})")
    for answer in each.wrong_answers[:1]:
        place = f"multiprocessor {answer.multiprocessor}, {answer.unit}"
        clauses.append(f"{place}, {format_bits(answer.bits)} (wrong answers: {each.wrong_answer_count:,})")
    return "; ".join(clauses)
