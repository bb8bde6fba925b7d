import argparse
import signal
import sys
import time

from hack import REPOSITORY, images
from hack.chaos import evidence
from hack.chaos.report import summary
from hack.chaos.run import Run
from hack.chaos.schedule import make_schedule
from hack.chaos.stage import close_webhook, install_with_every_feature, set_stage
from hack.kubectl import CommandFailed, Kubectl
from hack.localcluster import Cluster, ClusterError, missing_requirements
from hack.minio import ClusterMinio

# A fault may miss three times, as when another gets to its target first. A run that lands fewer proves too little.
LEAST_LANDED = 0.9


def main() -> int:
    parser = argparse.ArgumentParser(prog="make chaos", description="Checkpointing jobs meet random faults.")
    parser.add_argument("--seed", type=int, default=1, help="chooses the schedule (default: 1)")
    parser.add_argument("--faults", type=int, default=220, help="how many (default: 220)")
    parser.add_argument("--keep", action="store_true", help="keep the logs and journals even if all is well")
    options = parser.parse_args()
    if not 1 <= options.faults <= 10_000:
        parser.error(f"--faults is from 1 to 10000, not {options.faults}")
    if missing := [*missing_requirements(3), *images.missing_requirements()]:
        raise ClusterError("\n".join(dict.fromkeys(missing)))
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # These signals then clean up as Ctrl-C does.

    archive, cluster = images.build("operator"), Cluster("chaos")
    cluster.down()
    try:
        cluster.up(nodes=3, quick_restarts=True)
        cluster.load(archive)
        Kubectl(cluster.env)("create", "namespace", "chaos")
        install_with_every_feature(cluster)
        close_webhook(Kubectl(cluster.env))
        schedule = make_schedule(options.seed, options.faults, plain_lanes=1)
        run = Run(set_stage(cluster, "chaos", ClusterMinio(cluster)), schedule)
        return 0 if play(run, options.seed, options.faults, keep=options.keep) else 1
    finally:
        cluster.down()


def play(run: Run, seed: int, faults: int, *, keep: bool) -> bool:
    began, passed = time.monotonic(), False
    evidence.gather_pod_logs(run.stage)
    try:
        run.play()
        run.clear_away()
        if len(run.landed) < LEAST_LANDED * faults:
            run.violations.append(f"only {len(run.landed)} of {faults} faults landed")
        passed = not run.violations
        print(f"\n{summary(run)}\n\n{len(run.violations)} violations in {time.monotonic() - began:.0f} s.")
    finally:
        run.stage.over.set()
        for violation in run.violations:
            print(f"VIOLATION {violation}")
        if keep or not passed:
            folder = REPOSITORY / "dist" / f"chaos-{seed}"
            evidence.keep(run, folder)
            print(f"Logs, journals and statuses are in {folder}. To repeat: make chaos SEED={seed} FAULTS={faults}")
    return passed


try:
    sys.exit(main())
except (ClusterError, CommandFailed) as error:
    sys.exit(str(error))
except KeyboardInterrupt:
    sys.exit(130)
