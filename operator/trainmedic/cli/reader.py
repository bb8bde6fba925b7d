"""`trainmedic reader DIR`: the sidecar of a worker other than 0, which reads its share of each large checkpoint."""

import argparse
import os
import signal
import threading
import time
from typing import NoReturn

from trainmedic.checkpoints.readers import Follower
from trainmedic.checkpoints.storage.base import StoreError, describe_error
from trainmedic.util.text import sanitize

_STOP = {signal.SIGTERM, signal.SIGINT}
_RETRY_INTERVAL = 10.0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--pattern")
    parser.add_argument("--index", type=int, required=True, help="which share to read, counted from 0")
    parser.add_argument("--max-bandwidth", metavar="MB/S", type=float, help="while trainers run")


def run(arguments: argparse.Namespace) -> NoReturn:
    """The main thread only waits for the signal, so a read that hangs cannot hold the pod up."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP)  # This also makes the kernel deliver them to PID 1.
    threading.Thread(target=_follow, args=(arguments,), daemon=True).start()
    signal.sigwait(_STOP)
    os._exit(0)  # A share counts only once it is complete, so there is nothing to finish.


def _follow(arguments: argparse.Namespace) -> NoReturn:
    follower, said = None, ""
    while True:
        try:
            follower = follower or Follower(
                arguments.folder, arguments.pattern, arguments.index, arguments.max_bandwidth
            )
            path, pause = follower.poll(), follower.pause
            line = f"Read share {arguments.index} of {path}." if path else ""
        except (OSError, StoreError) as error:
            line, pause = f"{arguments.folder} {describe_error(error)}.", _RETRY_INTERVAL
        except Exception as error:  # A crash loop would keep the pod from being ready, and the leader reads this share.
            line, pause = f"{type(error).__name__}: {error}", _RETRY_INTERVAL
        if line and line != said:
            print(sanitize(line), flush=True)
        said = line
        time.sleep(pause)
