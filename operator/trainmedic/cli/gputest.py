"""`trainmedic gputest` tests the memory and the arithmetic of this machine's GPUs."""

import json

import click

from trainmedic.api.units import GIB
from trainmedic.cli.memtest import progress_option, report_test, summary_option
from trainmedic.cli.options import output_option
from trainmedic.gputest.processes import run_on_every_gpu
from trainmedic.gputest.results import GpuResult, Outcome, WrongAnswer, WrongWord, format_bits, summarize_machine

_EXIT_STATUSES = {Outcome.PASSED: 0, Outcome.FAILED: 1, Outcome.NOT_RUN: 3}


@click.command(
    epilog="It takes nearly all free memory of every GPU that $CUDA_VISIBLE_DEVICES allows. It exits 0 when all "
    "passed, 1 when one failed, 2 for bad input, and 3 when one could not be tested."
)
@click.option("--rounds", type=click.IntRange(min=1), default=10, help="How often every pattern and sum is tried.")
@click.option(
    "--timeout",
    type=click.IntRange(1, 86400),
    metavar="SECONDS",
    default=600,
    help="When a GPU's test is given up as NotRun.",
)
@output_option
@progress_option
@summary_option
def command(rounds: int, timeout: int, output: str, progress: bool, summary_file: str | None) -> int:
    with report_test(progress, summary_file) as reporter:
        machine = run_on_every_gpu(rounds, timeout, reporter.show_progress)
        reporter.summary = summarize_machine(machine)
    if output == "json":
        print(json.dumps(machine.to_json(), indent=2))
    else:
        for each in machine.gpus:
            print(*_format_gpu(each), "", sep="\n")
        print(f"{machine.result}: {machine.message}")
    return _EXIT_STATUSES[machine.result]


def _format_gpu(each: GpuResult) -> list[str]:
    gpu = each.gpu
    lines = [f"GPU {gpu.index}  {gpu.pci_address}  {gpu.uuid}  {gpu.name}", f"  {each.result}: {each.message}"]
    if each.bytes_per_second:
        lines.append(
            f"  Tested {each.tested_bytes / GIB:.1f} of {gpu.total_bytes / GIB:.1f} GiB"
            f" at {each.bytes_per_second / 1e9:,.0f} GB/s, in {each.seconds:.1f} s"
        )
    lines += [f"  Offset {word.offset:#x}, {word.pattern}: {_format_difference(word)}" for word in each.wrong_words]
    if each.wrong_word_count > len(each.wrong_words):
        lines.append(f"  {each.wrong_word_count:,} wrong words in all")
    lines += [
        f"  Multiprocessor {answer.multiprocessor}, {answer.unit}: {_format_difference(answer)}"
        for answer in each.wrong_answers
    ]
    if each.wrong_answer_count > len(each.wrong_answers):
        lines.append(f"  {each.wrong_answer_count:,} wrong answers in all")
    return lines


def _format_difference(wrong: WrongWord | WrongAnswer) -> str:
    return f"expected {wrong.expected}, read {wrong.actual} ({format_bits(wrong.bits)})"
