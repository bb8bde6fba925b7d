"""The process that calls the driver. It lists the GPUs, or tests the one that it is given, and prints JSON."""

import sys

from trainmedic.api.base import Model
from trainmedic.gputest.driver import DriverError, list_gpus
from trainmedic.gputest.procedure import run_test
from trainmedic.gputest.results import GpuDescription, GpuList


def _answer(arguments: list[str]) -> Model:
    if arguments:
        gpu, rounds = arguments
        return run_test(GpuDescription.model_validate_json(gpu), int(rounds))
    try:
        return GpuList(gpus=list_gpus())
    except DriverError as error:
        return GpuList(problem=str(error))


if __name__ == "__main__":
    print(_answer(sys.argv[1:]).model_dump_json())
