"""Runs benchmarks, each beside its baseline, on this machine. docs/development/performance.md has the methods."""

import argparse
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import fields, replace

from benchmarks import burst, burst_live, gang, goodput, restart, scale, stores, supervisor, takeover
from benchmarks.rig import page
from benchmarks.rig.clusters import with_kubelets
from benchmarks.rig.figures import QUICK, Figures, NotMeasured, Size, target
from hack.kubectl import CommandFailed
from hack.localcluster import ClusterError


def run_goodput(_: Size) -> Figures:
    with with_kubelets() as cluster:
        result = goodput.measure(cluster)
    finished = all(scenario["trainmedic"]["finished"] for scenario in result["scenarios"])
    return Figures(f"{goodput.table(result)}\n\n{target('Every job finishes under trainmedic', finished)}.")


ON_THE_PAGE: dict[str, Callable[[Size], Figures]] = {
    "restart": restart.run,
    "supervisor": supervisor.run,
    "gang": gang.run,
    "scale": scale.run,
    "burst": burst.run,
    "burst-live": burst_live.run,
    "takeover": takeover.run,
    "stores": stores.run,
    "goodput": run_goodput,
}
USUAL = [name for name in ON_THE_PAGE if name != "burst-live"]  # It takes minutes, most of them the kubelets'.
# Their figures stand on other pages, and `python -m benchmarks.NAME` takes flags of their own.
ON_THEIR_OWN = ("diagnose", "verify", "quarantine", "workloads", "webhook")
# The least that can be measured, and what the number is.
SIZES = {
    "restarts": (1, "restart: runs of each contender"),
    "runs": (1, "supervisor, gang, takeover and stores: runs of each contender"),
    "gang": (2, "gang: pods"),
    "tracked_jobs": (10, "scale: jobs"),
    "failing_jobs": (1, "burst and burst-live: jobs"),
    "save_mib": (1, "stores: MiB of the saves that are verified"),
    "sealed_mib": (1, "stores: MiB of the sealed save"),
    "saves": (10, "stores: saves in the long history"),
    "save_files": (2, "stores: files in each save of that history"),
}


def parse() -> tuple[list[str], Size, bool]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    choices = f"{', '.join(USUAL)}, which are the default; or burst-live, {', '.join(ON_THEIR_OWN)}"
    parser.add_argument("names", nargs="*", metavar="NAME", help=choices)
    parser.add_argument("--quick", action="store_true", help="one run of each, at a smaller size; goodput has only one")
    parser.add_argument("--write", action="store_true", help="refresh their figures in docs/development/performance.md")
    for field in fields(Size):
        words = f"{SIZES[field.name][1]} (default: {field.default})"
        parser.add_argument(f"--{field.name.replace('_', '-')}", type=int, metavar="N", help=words)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in (*ON_THE_PAGE, *ON_THEIR_OWN)]:
        parser.error(f"there is no benchmark {unknown[0]!r}. Choose from {choices}")
    chosen = {name: value for name in SIZES if (value := getattr(arguments, name)) is not None}
    for name, value in chosen.items():
        if value < SIZES[name][0]:
            parser.error(f"--{name.replace('_', '-')} must be at least {SIZES[name][0]}")
    size = replace(QUICK if arguments.quick else Size(), **chosen)
    return arguments.names or USUAL, size, arguments.write


def main() -> None:
    names, size, write = parse()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))  # So that they clean up as Ctrl-C does.
    machine = page.hardware()
    for name in names:
        print(f"\n## {name}\n", flush=True)
        began = time.monotonic()
        if name in ON_THEIR_OWN:
            subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
            continue
        figures = ON_THE_PAGE[name](size)
        print(f"\n{figures.markdown}\n\n{machine} It took {time.monotonic() - began:.0f} s.", flush=True)
        if write:
            page.write(name, figures, machine)


try:
    main()
except (NotMeasured, ClusterError, CommandFailed, subprocess.CalledProcessError) as error:
    sys.exit(f"The benchmark failed: {error}")
except KeyboardInterrupt:
    sys.exit(130)
