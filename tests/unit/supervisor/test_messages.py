import pytest

from trainmedic.diagnosis import LogClassifier, Termination
from trainmedic.supervisor.launch import expand
from trainmedic.supervisor.messages import Ending, Report, TrainerState, find_last_report

START = Report(3, TrainerState.RUNNING, 2).format("Attempt 2 starts.")
STOP = Report(2, TrainerState.STOPPED, 1, Ending(139, signal="SIGSEGV"), holds=True).format("It was killed by SIGSEGV.")


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$(A)-$(B)", "1-$(B)"),
        ("$$(A)", "$(A)"),
        ("$$$(A)", "$1"),
        ("$A $(", "$A $("),
        ("$(C)", "$(A)"),
        ("$()", "$()"),
    ],
)
def test_references_expand_as_a_kubelet_expands_them(text, expanded):
    assert expand(text, {"A": "1", "C": "$(A)"}) == expanded


@pytest.mark.parametrize(
    "forged",
    [
        '{"version":1,"number":true,"state":"Stopped"}',
        '{"version":1,"number":1e400,"state":"Stopped"}',
        '{"version":1,"number":9,"state":"Gone"}',
        '{"version":1,"number":9,"state":"Stopped","ending":{"code":1,"ended":NaN}}',
        '{"version":1,"number":9,"state":"Stopped","ending":[]}',
        '{"version":2,"number":9,"state":"Stopped"}',
        '{"version":' + "[" * 9000,
    ],
)
def test_a_malformed_report_is_passed_over(forged):
    assert find_last_report(f"{START}[trainmedic] Hello. {forged}\n".encode()).number == 3


def test_a_report_that_is_still_being_written_is_passed_over():
    assert find_last_report(f"{STOP}{START.rstrip()}".encode()).number == 2


@pytest.mark.parametrize("filler", [0, 200_000])
def test_only_the_last_attempt_of_a_log_is_diagnosed_and_lines_keep_their_numbers(filler):
    old = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n" + "shutting down\n" * filler
    silent = LogClassifier().classify([f"{old}{STOP}{START}{STOP}".encode()], Termination(exit_code=1))
    failed = LogClassifier().classify([f"{old}{STOP}{START}MemoryError\n".encode()], Termination(exit_code=1))

    assert (silent.failure_class, silent.hypothesis.evidence, silent.tail.strip()) == ("Unknown", "Exit code 1", "")
    assert failed.hypothesis.line == filler + 4


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_the_last_attempt_is_found_whatever_ends_the_lines(line_end):
    log = f"RuntimeError: CUDA error: uncorrectable ECC error encountered\n{STOP}{START}MemoryError\n{STOP}"
    clean, saved = (
        LogClassifier().classify([each.encode()], Termination(exit_code=1))
        for each in (log, log.replace("\n", line_end))
    )

    assert saved.failure_class == clean.failure_class == "HostOutOfMemory"
