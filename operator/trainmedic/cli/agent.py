"""`trainmedic agent` reports this machine's health to its NodeHealth, or prints it once."""

import asyncio
import json
import math
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from trainmedic.agent.findings import is_active_fault
from trainmedic.agent.monitor import AgentSettings, read_once
from trainmedic.agent.sources.nvml import NvmlSettings
from trainmedic.agent.sources.sysfs import read_text
from trainmedic.agent.sources.xids import XidAction, XidTable
from trainmedic.api.base import format_time
from trainmedic.api.node_report import Coverage, NodeReport
from trainmedic.cli.options import PATH, log_format_option, log_level_option
from trainmedic.cli.output import UsageError
from trainmedic.util.logs import start_logging

_EXIT_STATUSES = {"NoFault": 0, "Fault": 1, "Unobservable": 3}


def _parse_override(text: str) -> tuple[int, XidAction]:
    if not (match := re.fullmatch(rf"([0-9]{{1,5}})=({'|'.join(XidAction)})", text)):
        raise click.BadParameter(f"{text!r} is not a code and one of Fault, Warning and Ignore, as in 94=Fault")
    return int(match[1]), XidAction(match[2])


def _parse_seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0.01 <= seconds <= 86400:
        raise click.BadParameter(f"{text!r} is not a number of seconds from 0.01 to 86400")
    return seconds


def _seconds_option(flag: str, default: float, meaning: str) -> Callable[[Callable[..., int]], Callable[..., int]]:
    return click.option(flag, type=_parse_seconds, metavar="SECONDS", default=default, help=meaning)


@click.command(
    epilog="With --once it exits 0 when it saw no fault, 1 when a fault stands, 2 for bad input, "
    "and 3 when nothing could be observed."
)
@click.option("--once", is_flag=True, help="Print this machine's health and exit. This needs no cluster.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), help="The format, for --once.  [default: text]")
@click.option("--node", envvar="NODE_NAME", help="This node's name.  [default: $NODE_NAME]")
@click.option(
    "--xid",
    type=_parse_override,
    metavar="CODE=ACTION",
    multiple=True,
    help="Treat an Xid as Fault, Warning or Ignore. May be repeated.",
)
@click.option("--sxid", type=_parse_override, metavar="CODE=ACTION", multiple=True, help="Like --xid, for an NVSwitch.")
@click.option("--driver-root", type=PATH, multiple=True, help="Look here first for libnvidia-ml.so.1. May be repeated.")
@click.option("--host-root", type=PATH, help="Where the host's root is mounted, for its journal and device nodes.")
@click.option("--device-dir", type=PATH, help="Make the host's NVIDIA device nodes here. This needs --host-root.")
@click.option("--kernel-log", type=PATH, default="/dev/kmsg", help="The kernel log, or a file of its records.")
@click.option("--edac-dir", type=PATH, default="/sys/devices/system/edac/mc", help="The memory controllers.")
@click.option("--pci-dir", type=PATH, default="/sys/bus/pci/devices", help="The PCI devices.")
@click.option("--boot-id-file", type=PATH, default="/proc/sys/kernel/random/boot_id", help="It changes at a reboot.")
@_seconds_option("--poll-interval", NvmlSettings.poll_seconds, "How often EDAC and busy GPUs are read.")
@_seconds_option("--idle-poll-interval", NvmlSettings.idle_poll_seconds, "How often idle or faulty GPUs are read.")
@_seconds_option("--nvml-timeout", NvmlSettings.timeout_seconds, "When NVML counts as hung.")
@_seconds_option("--missing-after", 60, "When an absent GPU counts as a Fault.")
@log_level_option
@log_format_option
def command(once: bool, output: str | None, node: str | None, log_level: str, log_format: str, **flags: Any) -> int:
    settings = build_settings(flags)
    start_logging(log_level, log_format)
    if once:
        report = read_once(settings)
        if output == "json":
            print(json.dumps({"health": _summarize_health(report)} | report.to_json(), indent=2))
        else:
            print(*_format_report(report), sep="\n")
        return _EXIT_STATUSES[_summarize_health(report)]
    if output:
        raise UsageError("--output needs --once")
    if not node:
        raise UsageError("name this node with --node or $NODE_NAME, or use --once to check it with no cluster")
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", node):
        raise UsageError(f"--node: {node!r} is not a node's name")
    with suppress(asyncio.CancelledError):
        asyncio.run(_run_reporter(node, settings))
    return 0


async def _run_reporter(node: str, settings: AgentSettings) -> None:
    # These imports are late, so that --once does not wait for Kubernetes' client to load.
    from trainmedic.agent import reporter
    from trainmedic.agent.reporter import NodeHealthClient
    from trainmedic.kube.auth import CredentialsError
    from trainmedic.kube.client import Client

    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    try:
        client = await Client.connect()
    except CredentialsError as error:
        raise UsageError(f"no cluster is configured: {error}") from None
    try:
        await reporter.run(NodeHealthClient(client, node), settings)
    finally:
        await client.close()


def build_settings(flags: dict[str, Any]) -> AgentSettings:
    boot_id = Path(flags["boot_id_file"])
    try:
        table = XidTable.load(dict(flags["xid"]), dict(flags["sxid"]))
    except ValueError as error:
        raise UsageError(str(error)) from None
    try:
        if not read_text(boot_id):
            raise UsageError(f"{boot_id} holds no boot id")
    except OSError as error:
        raise UsageError(f"cannot read the boot id from {boot_id}: {error.strerror}") from None
    host_root, device_folder = (Path(flags[name]) if flags[name] else None for name in ("host_root", "device_dir"))
    if device_folder and not host_root:
        raise UsageError("--device-dir needs --host-root")
    return AgentSettings(
        xids=table,
        nvml=NvmlSettings(
            list(map(Path, flags["driver_root"])),
            flags["poll_interval"],
            flags["idle_poll_interval"],
            flags["nvml_timeout"],
            host_root,
            device_folder,
        ),
        kernel_log=Path(flags["kernel_log"]),
        edac=Path(flags["edac_dir"]),
        pci=Path(flags["pci_dir"]),
        boot_id=boot_id,
        missing_after=timedelta(seconds=flags["missing_after"]),
    )


def _summarize_health(report: NodeReport) -> str:
    if any(map(is_active_fault, report.findings)):
        return "Fault"
    return "Unobservable" if all(each.coverage is Coverage.UNOBSERVABLE for each in report.sources) else "NoFault"


def _format_report(report: NodeReport) -> list[str]:
    lines = [f"{each.name:<10} {each.coverage:<13} {each.message}".rstrip() for each in report.sources]
    lines += [f"GPU        {gpu.pci_address}  {gpu.uuid}" for gpu in report.gpus]
    for each in report.findings:
        place = f"{each.gpu.pci_address} {each.gpu.uuid or ''}" if each.gpu else each.dimm or ""
        lines += ["", f"{each.severity}: {each.reason} ({each.failure_class}) {place}".rstrip(), f"  {each.message}"]
        lines.append(f"  Seen {format_time(each.time)} as {', '.join(each.symptoms)}")
    is_fully_observed = all(each.coverage is Coverage.OBSERVED for each in report.sources)
    conclusions = {
        "Fault": "This machine has a fault.",
        "Unobservable": "Nothing could be observed, so this machine's health is unknown.",
        "NoFault": "No fault was found." if is_fully_observed else "No fault was found in what could be observed.",
    }
    return [*lines, "", conclusions[_summarize_health(report)]]
