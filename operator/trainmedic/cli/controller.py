"""`trainmedic controller` turns its flags into the controller's options, and runs the controller."""

import asyncio
import json
import logging
import os
import re
import socket
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import click
import yaml
from click import Choice, option
from pydantic import TypeAdapter, ValidationError

from trainmedic.agent.sources.xids import XidTable
from trainmedic.api.base import Json, describe_errors
from trainmedic.api.constants import TAINT_KEY, TAINT_KEYS
from trainmedic.api.node_health import RepairAction
from trainmedic.api.repair import RepairHook, RepairSettings
from trainmedic.api.retest import RetestSettings
from trainmedic.api.trainingjob import RuleSpec
from trainmedic.api.units import parse_duration
from trainmedic.cli.options import PATH, log_format_option, log_level_option
from trainmedic.cli.output import UsageError
from trainmedic.controller import manager
from trainmedic.controller.manager import NotInstalled
from trainmedic.controller.metrics.instruments import name_metric_labels
from trainmedic.diagnosis import LogClassifier, Rule, RuleError
from trainmedic.healing.validation import as_diagnosis_rules
from trainmedic.kube import paths
from trainmedic.kube.auth import CredentialsError
from trainmedic.kube.client import API_FAILURES
from trainmedic.manifests.checkpoint_pods import HelperSettings, SidecarSettings
from trainmedic.manifests.supervisor import SupervisorSettings
from trainmedic.quarantine.breaker import QuarantineMode, QuarantinePolicy
from trainmedic.quarantine.conditions import ConditionRule, ConditionSettings
from trainmedic.util.logs import start_logging
from trainmedic.workloads.healing.plan import JobSettings
from trainmedic.workloads.kinds import Kind, KindTable

_SHORTEST_WATCH = parse_duration("5s")

Value = TypeVar("Value")

log = logging.getLogger(__name__)


def _parse_namespace(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise click.BadParameter(f"{name!r} is not a namespace's name")
    return name


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"{text!r} is not JSON: {error}") from None


@click.command()
@option("--image", default="localhost/trainmedic:dev", help="trainmedic's own image, for the pods that it adds.")
@option("--image-pull-policy", default="IfNotPresent", type=Choice(["Always", "IfNotPresent", "Never"]))
@option(
    "--namespace", multiple=True, type=_parse_namespace, metavar="NAME", help="A namespace to serve. May be repeated."
)
@option("--helper-pull-secret", multiple=True, metavar="NAME", help="A Secret in jobs' namespaces. May be repeated.")
@option("--helper-timeout", default="1h", help="How long one helper pod may run.")
@option("--helper-resources", default="{}", type=_parse_json, metavar="JSON", help="A helper's requests and limits.")
@option("--sidecar/--no-sidecar", default=True, help="Check checkpoints as they are saved.")
@option("--sidecar-poll-interval", default="30s", help="How often each sidecar's findings are read.")
@option("--sidecar-resources", default="{}", type=_parse_json, metavar="JSON", help="A sidecar's requests and limits.")
@option("--sidecar-max-bandwidth", default=0, metavar="MB/S", help="How fast each sidecar may read beside a trainer.")
@option("--supervisor/--no-supervisor", default=True, help="Run trainers under the supervisor.")
@option("--stalled-after", default="5m", help="The shortest silence after which a job is stalled.")
@option("--straggling-after", default="5m", help="How long a job must have been slow to be straggling.")
@option("--notify-host", default="", help="The name or address at which supervisors reach the controller.")
@option("--notify-port", default=0, help="The port that supervisors call. Without it, their logs are polled.")
@option("--webhook-port", default=0, help="The port of the admission webhook, which is reached at --notify-host.")
@option("--webhook-name", default="trainmedic", help="The name of the two webhook configurations.")
@option(
    "--job-defaults", default="{}", type=_parse_json, metavar="JSON", help="The `healing` of other kinds of workload."
)
@option(
    "--quarantine-mode",
    default=QuarantineMode.SUSPECTED.value,
    type=Choice([mode.value for mode in QuarantineMode]),
    help="How much evidence it takes to taint a node.",
)
@option("--quarantine-max-nodes", default="10%", help="The most nodes out at once, as a number or a percentage.")
@option("--suspect-ttl", default="24h", help="How long a node stays tainted or avoided because of a job's log.")
@option("--quarantine-max-returns", default=2, help="The most quarantines of a node before it needs repair.")
@option("--quarantine-return-window", default="168h", help="The time over which those quarantines are counted.")
@option("--taint-key", default=TAINT_KEY, type=Choice(TAINT_KEYS), help="The key of the taint.")
@option(
    "--node-conditions", default="[]", type=_parse_json, metavar="JSON", help="Other agents' conditions that count."
)
@option("--retest/--no-retest", default=True, help="Test nodes.")
@option("--retest-timeout", default="1h", help="How long one re-test may run.")
@option("--retest-memory", default="90%", help="The most memory that a test takes, as a quantity or a percentage.")
@option("--retest-gpus/--no-retest-gpus", default=True, help="Use the built-in test of GPUs.")
@option("--retest-runtime-class", default="", metavar="NAME", help="The RuntimeClass of the built-in test of GPUs.")
@option("--retest-priority-class", default="", metavar="NAME", help="A PriorityClass that never preempts, for tests.")
@option("--memtest-priority-class", default="", metavar="NAME", help="A PriorityClass below every other.")
@option("--retest-pod-spec", default="{}", type=_parse_json, metavar="JSON", help="A PodSpec to run as the re-test.")
@option("--retest-pull-secret", multiple=True, metavar="NAME", help="A Secret for re-test pods. May be repeated.")
@option("--preflight/--no-preflight", default=False, help="Test new and rebooted nodes before they take jobs.")
@option("--preflight-nodes", default="{}", type=_parse_json, metavar="JSON", help="The labels of the nodes to test so.")
@option(
    "--repair-hooks", default="{}", type=_parse_json, metavar="JSON", help="How a node is handed over at each step."
)
@option("--repair-skip-reboot", is_flag=True, help="Request a replacement where a reboot would be next.")
@option("--repair-max-nodes", default="10%", help="The most nodes repaired in the window, as a number or a percentage.")
@option("--repair-window", default="24h", help="The time over which those nodes are counted.")
@option("--repair-max-per-hour", default=4, help="The most nodes whose repair begins within an hour.")
@option("--repair-reset-timeout", default="10m", help="How long a reset is awaited before a reboot is requested.")
@option("--rules", type=PATH, metavar="FILE", help="A YAML list of signatures for every job, as in healing.rules.")
@option(
    "--workloads/--no-workloads", default=True, help="Observe or heal labelled workloads of other kinds, such as Jobs."
)
@option("--workload-kinds", default="[]", type=_parse_json, metavar="JSON", help="More kinds of workload to observe.")
@option("--job-label", multiple=True, metavar="KEY", help="A label of jobs to put on their metrics. May be repeated.")
@option("--lease-namespace", default="default", help="The namespace of the Lease and of re-test pods.")
@option("--identity", default=f"{socket.gethostname()}-{os.getpid()}", help="This controller's name in the Lease.")
@option("--host", default="127.0.0.1", help="The address of /metrics and the probes. Empty means every address.")
@option("--port", default=8080, help="The port of /metrics and the probes.")
@option("--watch-timeout", default="60s", help="How often watches are reopened. A dead watch fails /healthz.")
@log_level_option
@log_format_option
def command(log_level: str, log_format: str, **flags: Any) -> int:
    options = _build_options(SimpleNamespace(**flags))
    start_logging(log_level, log_format)
    try:
        asyncio.run(manager.run(options))
    except CredentialsError as error:
        raise UsageError(f"no cluster is configured: {error}") from None
    except (NotInstalled, *API_FAILURES) as error:
        log.error("Stopping: %s", str(error) or repr(error))
        return 1
    except Exception:
        log.exception("Stopping")
        return 1
    return 0


def _build_options(flags: SimpleNamespace) -> manager.ControllerOptions:
    if flags.webhook_port and not flags.notify_host:
        raise UsageError("--webhook-port needs --notify-host, which is the name in the webhook's certificate")
    try:
        timeout = max(1, int(parse_duration(flags.helper_timeout).total_seconds()))
        poll_interval = max(1.0, parse_duration(flags.sidecar_poll_interval).total_seconds())
        watch_seconds = max(1, int(parse_duration(flags.watch_timeout).total_seconds()))
        policy = _build_quarantine_policy(flags)
        name_metric_labels(flags.job_label)
        stalled, straggling = (
            max(parse_duration(each), _SHORTEST_WATCH) for each in (flags.stalled_after, flags.straggling_after)
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    sidecar = SidecarSettings(flags.sidecar_resources, poll_interval, flags.sidecar_max_bandwidth)
    return manager.ControllerOptions(
        helper=HelperSettings(
            flags.image,
            flags.image_pull_policy,
            timeout,
            flags.helper_resources,
            list(flags.helper_pull_secret),
        ),
        sidecar=sidecar if flags.sidecar else None,
        quarantine=policy,
        rules=_read_rules(Path(flags.rules)) if flags.rules else [],
        lease_namespace=flags.lease_namespace,
        identity=flags.identity,
        host=flags.host or None,
        port=flags.port,
        namespaces=sorted(set(flags.namespace or [paths.EVERY_NAMESPACE])),
        watch_seconds=watch_seconds,
        supervisor=SupervisorSettings("", stalled, straggling) if flags.supervisor else None,
        notify_host=flags.notify_host,
        notify_port=flags.notify_port,
        kinds=_read_kinds(flags.workload_kinds) if flags.workloads else None,
        job_labels=flags.job_label,
        job_defaults=_read_job_defaults(flags.job_defaults),
        webhook_port=flags.webhook_port,
        webhook_name=flags.webhook_name,
    )


def _read_job_defaults(defaults: Any) -> Json:
    try:
        JobSettings.model_validate(defaults)
    except ValidationError as error:
        raise UsageError(describe_errors(error, "--job-defaults")) from None
    return dict(defaults)


def _read_kinds(rows: object) -> KindTable:
    try:
        return KindTable(_validate(list[Kind], rows, "--workload-kinds"))
    except ValueError as error:
        raise UsageError(f"--workload-kinds: {error}") from None


def _build_quarantine_policy(flags: SimpleNamespace) -> QuarantinePolicy:
    retest = RetestSettings(
        enabled=flags.retest,
        timeout=parse_duration(flags.retest_timeout),
        memory=flags.retest_memory,
        gpus=flags.retest_gpus,
        runtime_class=flags.retest_runtime_class,
        priority_class=flags.retest_priority_class,
        lowest_priority_class=flags.memtest_priority_class,
        pod_spec=flags.retest_pod_spec or None,
        preflight=flags.preflight,
        preflight_selector=_validate(dict[str, str], flags.preflight_nodes, "--preflight-nodes"),
        namespace=flags.lease_namespace,
        image=flags.image,
        pull_policy=flags.image_pull_policy,
        pull_secrets=flags.retest_pull_secret,
    )
    repair = RepairSettings(
        hooks=_validate(dict[RepairAction, RepairHook], flags.repair_hooks, "--repair-hooks"),
        skips_reboot=flags.repair_skip_reboot,
        max_nodes=flags.repair_max_nodes,
        window=parse_duration(flags.repair_window),
        max_per_hour=flags.repair_max_per_hour,
        reset_timeout=parse_duration(flags.repair_reset_timeout),
    )
    rules = _validate(list[ConditionRule], flags.node_conditions, "--node-conditions")
    return QuarantinePolicy(
        mode=QuarantineMode(flags.quarantine_mode),
        max_nodes=flags.quarantine_max_nodes,
        suspect_ttl=parse_duration(flags.suspect_ttl),
        max_returns=flags.quarantine_max_returns,
        return_window=parse_duration(flags.quarantine_return_window),
        retest=retest,
        repair=repair,
        conditions=ConditionSettings(rules, XidTable.load({}, {}).application),
        taint_key=flags.taint_key,
    )


def _validate(kind: type[Value], given: object, flag: str) -> Value:
    try:
        return TypeAdapter(kind).validate_python(given)
    except ValidationError as error:
        raise UsageError(describe_errors(error, flag)) from None


def _read_rules(path: Path) -> list[Rule]:
    try:
        rules = as_diagnosis_rules(TypeAdapter(list[RuleSpec]).validate_python(yaml.safe_load(path.read_bytes()) or []))
        LogClassifier((), rules)
    except ValidationError as error:
        raise UsageError(f"{path}: {describe_errors(error, 'rules')}") from None
    except RuleError as error:
        raise UsageError(f"{path}: rules[{error.index}]: {error.problem}") from None
    except (OSError, yaml.YAMLError) as error:
        raise UsageError(f"{path}: {error}") from None
    return rules
