"""The process that calls the driver. It lists the GPUs, or tests the one that it is given, and prints JSON.

Before the JSON, a test prints its progress in lines such as `40%`.
"""

import sys
from functools import cache

from trainmedic.api.base import Model
from trainmedic.gputest.driver import DriverError, list_gpus
from trainmedic.gputest.procedure import run_test
from trainmedic.gputest.results import GpuDescription, GpuList


# The cache prints each number only once, however many rounds there are.
@cache
def _print_progress(percent: int) -> None:
    print(f"{percent}%", flush=True)


def _answer(arguments: list[str]) -> Model:
    if arguments:
        gpu, rounds = arguments
        result = run_test(GpuDescription.model_validate_json(gpu), int(rounds), _print_progress)
        _print_progress(100)
        return result
    try:
        return GpuList(gpus=list_gpus())
    except DriverError as error:
        return GpuList(problem=str(error))


if __name__ == "__main__":
    print(_answer(sys.argv[1:]).model_dump_json())
