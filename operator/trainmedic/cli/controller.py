"""`trainmedic controller` turns its flags into the controller's options, and runs the controller."""

import asyncio
import json
import logging
import os
import re
import socket
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import yaml
from click import Choice, option
from pydantic import TypeAdapter, ValidationError

from trainmedic.api.base import Json, describe_errors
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
from trainmedic.util.logs import start_logging
from trainmedic.workloads.healing.plan import JobSettings
from trainmedic.workloads.kinds import Kind, KindTable

_SHORTEST_WATCH = parse_duration("5s")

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
@option("--retest/--no-retest", default=True, help="Re-test a node whose fault has cleared.")
@option("--retest-timeout", default="1h", help="How long one re-test may run.")
@option("--retest-memory", default="50%", help="How much memory a re-test checks, as a quantity or a percentage.")
@option("--retest-pod-spec", default="{}", type=_parse_json, metavar="JSON", help="A PodSpec to run as the re-test.")
@option("--retest-pull-secret", multiple=True, metavar="NAME", help="A Secret for re-test pods. May be repeated.")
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
        return KindTable(TypeAdapter(list[Kind]).validate_python(rows))
    except ValidationError as error:
        raise UsageError(describe_errors(error, "--workload-kinds")) from None
    except ValueError as error:
        raise UsageError(f"--workload-kinds: {error}") from None


def _build_quarantine_policy(flags: SimpleNamespace) -> QuarantinePolicy:
    retest = RetestSettings(
        enabled=flags.retest,
        timeout=parse_duration(flags.retest_timeout),
        memory=flags.retest_memory,
        pod_spec=flags.retest_pod_spec or None,
        namespace=flags.lease_namespace,
        image=flags.image,
        pull_policy=flags.image_pull_policy,
        pull_secrets=flags.retest_pull_secret,
    )
    return QuarantinePolicy(
        mode=QuarantineMode(flags.quarantine_mode),
        max_nodes=flags.quarantine_max_nodes,
        suspect_ttl=parse_duration(flags.suspect_ttl),
        max_returns=flags.quarantine_max_returns,
        return_window=parse_duration(flags.quarantine_return_window),
        retest=retest,
    )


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
