"""What the verbs that talk to a cluster share: their flags, the connection, and looking up jobs and nodes.

Every way in which the cluster can fail or refuse becomes a one-line `UsageError`.
"""

import asyncio
import logging
import re
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import wraps
from http import HTTPStatus
from typing import Any, TypeVar

import aiohttp
import click
from pydantic import ValidationError

from trainmedic.api.base import Json, describe_errors
from trainmedic.api.constants import API_VERSION, HEALING_LABEL
from trainmedic.api.core import Node
from trainmedic.api.node_health import NodeHealth, read_health
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.api.units import parse_duration
from trainmedic.api.watchedjob import WatchedJob, WorkloadJob, as_training_job, name_record
from trainmedic.cli.options import PATH
from trainmedic.cli.output import UsageError, get_program_name
from trainmedic.explain.commands import CommandBuilder
from trainmedic.kube import paths
from trainmedic.kube.auth import (
    POD_NAMESPACE,
    Credentials,
    CredentialsError,
    NoKubeconfig,
    Target,
    UnusableKubeconfig,
    configure_client,
    find_target,
    read_kubeconfig,
)
from trainmedic.kube.client import ApiError, Client, NotFound
from trainmedic.migrations import migrate
from trainmedic.workloads.kinds import KindTable

Value = TypeVar("Value")
_Record = TypeVar("_Record", TrainingJob, WatchedJob)

JOB_KINDS = ("trainingjob", "trainingjobs", "tj")
RECORD_KINDS = ("watchedjob", "watchedjobs", "wj")
NODE_KINDS = ("node", "nodes", "no", "nodehealth", "nodehealths")
_REFUSALS = {HTTPStatus.UNAUTHORIZED.value: "not logged in to", HTTPStatus.FORBIDDEN.value: "not allowed by"}


@dataclass(frozen=True)
class ClusterFlags:
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None
    request_timeout: str = "5s"

    def make_command_builder(self, job: TrainingJob) -> CommandBuilder:
        metadata = job.metadata
        return CommandBuilder(metadata.name, metadata.namespace, get_program_name(), self.context, self.kubeconfig)


@dataclass(frozen=True)
class ClusterSession:
    client: Client
    namespace: str


class _FixedCredentials(Credentials):
    async def renew(self) -> None:
        """Does nothing, since the credentials are only moments old and a plugin that runs again might prompt."""


class _DaemonExecutor(ThreadPoolExecutor):
    """Uses daemon threads, since a DNS look-up cannot be cancelled and would keep the command from exiting."""

    def submit(self, call: Callable[..., Value], /, *positional: Any, **named: Any) -> Future[Value]:
        future = Future[Value]()
        future.set_running_or_notify_cancel()

        def work() -> None:
            try:
                future.set_result(call(*positional, **named))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future


def cluster_options(command: Callable[..., int]) -> Callable[..., int]:
    """Adds kubectl's flags to a verb, which receives them together as `flags`."""

    @click.option("-n", "--namespace", shell_complete=_complete_namespaces, help="[default: the context's namespace]")
    @click.option("--context", shell_complete=_complete_contexts, help="[default: the kubeconfig's current context]")
    @click.option("--kubeconfig", type=PATH, metavar="FILE", help="[default: $KUBECONFIG, or ~/.kube/config]")
    @click.option("--request-timeout", metavar="TIME", default="5s", help="How long to wait for a first answer.")
    @wraps(command)
    def run(**values: Any) -> int:
        flags = ClusterFlags(**{field.name: values.pop(field.name) for field in fields(ClusterFlags)})
        return command(flags=flags, **values)

    return run


def run_on_cluster(
    flags: ClusterFlags, kind: str, work: Callable[[ClusterSession], Awaitable[Value]], *, quiet: bool = False
) -> Value:
    """`kind` names the custom resource that the work reads. With `quiet`, no credential plugin may prompt."""
    # The client library would log errors that are reported again below.
    logging.getLogger().addHandler(logging.NullHandler())
    timeout = _parse_timeout(flags.request_timeout)
    target, default_namespace = _resolve_target(flags, quiet)
    namespace = flags.namespace or default_namespace
    if not re.fullmatch("[a-z0-9][a-z0-9-]{0,62}", namespace):
        raise UsageError(f"{namespace!r} is not a namespace's name")

    async def run_session() -> Value:
        asyncio.get_running_loop().set_default_executor(_DaemonExecutor())
        client = await _connect(target)
        server = client.configuration.host
        try:
            async with asyncio.timeout(timeout):
                await _require_crd(client, kind)
            return await work(ClusterSession(client, namespace))
        except ApiError as error:
            raise UsageError(f"{_REFUSALS.get(error.status, 'an error from')} {server}: {error}") from None
        except BrokenPipeError:
            raise  # It is the reader of the output that has gone, since aiohttp wraps the errors of its own sockets.
        except (aiohttp.ClientError, OSError) as error:
            raise UsageError(f"cannot reach {server}: {_describe_unreachable(error)}") from None
        finally:
            await client.close()

    return asyncio.run(run_session())


def parse_wait(text: str) -> float:
    """Returns the seconds of a verb's own --timeout, for which it waits for the controller."""
    try:
        return parse_duration(text).total_seconds()
    except ValueError as error:
        raise UsageError(str(error)) from None


def _parse_timeout(text: str) -> float | None:
    """As in kubectl, a bare number is seconds, and 0 sets no limit."""
    try:
        return parse_duration(f"{text}s" if text.isdecimal() else text).total_seconds() or None
    except ValueError as error:
        raise UsageError(f"--request-timeout: {error}") from None


def _resolve_target(flags: ClusterFlags, quiet: bool) -> tuple[Target | None, str]:
    """Returns a kubeconfig's context, or None for the pod's service account, and the default namespace."""
    try:
        target = find_target(flags.kubeconfig, flags.context, quiet=quiet)
    except NoKubeconfig as error:
        raise UsageError(f"{error}, or pass --kubeconfig") from None
    except CredentialsError as error:
        raise UsageError(str(error)) from None
    return target, target.namespace if target else POD_NAMESPACE.read_text().strip()


async def _connect(target: Target | None) -> Client:
    try:
        return Client(_FixedCredentials(await configure_client(target))) if target else await Client.connect()
    except (CredentialsError, aiohttp.ClientError, OSError, ValueError, TypeError, AttributeError) as error:
        raise UsageError(str(UnusableKubeconfig(error))) from None


async def _require_crd(client: Client, kind: str) -> None:
    """Discovery is open to everyone who is logged in, also to a tenant with rights in one namespace."""
    server = client.configuration.host
    try:
        group = await client.get(f"/apis/{API_VERSION}") or {}
        served = [resource["kind"] for resource in group.get("resources", [])]
    except (ValueError, TypeError, AttributeError, KeyError):
        raise UsageError(f"{server} does not answer as a Kubernetes API server does") from None
    if kind not in served:
        raise UsageError(f"trainmedic is not installed at {server}: it has no {kind} CRD")


def _describe_unreachable(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted: {error.certificate_error}"
    if isinstance(error, aiohttp.ClientConnectorError):
        refused = isinstance(error.os_error, ConnectionRefusedError)
        return "the connection was refused" if refused else error.os_error.strerror or str(error)
    return str(error) or "it did not answer in time"


def strip_kind(written: str, kinds: tuple[str, ...]) -> str:
    """Accepts NAME, KIND/NAME, or the KIND.GROUP/NAME that `kubectl get -o name` prints."""
    kind, slash, name = written.partition("/")
    return name if slash and kind.partition(".")[0].lower() in kinds else written


def is_object_name(name: str) -> bool:
    """Any other text could change the meaning of a URL."""
    return re.fullmatch("[a-z0-9][a-z0-9.-]{0,252}", name) is not None


async def find_node(client: Client, written: str) -> Json:
    name = strip_kind(written, NODE_KINDS)
    if not is_object_name(name) or not (node := await client.get(f"{paths.NODES}/{name}")):
        raise UsageError(f"there is no node named {name!r}")
    return node


async def find_node_health(client: Client, node: Node) -> NodeHealth | None:
    stored = await client.get(f"{paths.NODE_HEALTHS}/{node.name}")
    try:
        return health if stored and (health := read_health(stored)).is_owned_by(node.uid) else None
    except ValueError:
        raise UsageError(f"the NodeHealth of {node.name} cannot be read: delete it, and remove the taint") from None


async def find_job(cluster: ClusterSession, written: str) -> TrainingJob:
    name = strip_kind(written, JOB_KINDS)
    if not is_object_name(name) or not (body := await cluster.client.get(paths.job(cluster.namespace, name))):
        raise UsageError(f"there is no TrainingJob named {name!r} in the namespace {cluster.namespace}")
    return _read_job(body)


async def list_jobs(cluster: ClusterSession, selector: str, all_namespaces: bool) -> list[TrainingJob]:
    path = paths.jobs(paths.EVERY_NAMESPACE if all_namespaces else cluster.namespace)
    return [_read_job(body) async for body in cluster.client.list(path, selector)]


async def list_workloads(cluster: ClusterSession, selector: str, all_namespaces: bool) -> list[WorkloadJob]:
    """Returns nothing where the CRD is missing, or where the user may read only TrainingJobs."""
    path = paths.watched_jobs(paths.EVERY_NAMESPACE if all_namespaces else cluster.namespace)
    try:
        return [_read_workload(body) async for body in cluster.client.list(path, selector)]
    except ApiError as error:
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
            raise
        return []


def _read_workload(body: Json) -> WorkloadJob:
    return as_training_job(_validate(WatchedJob, body))


def _read_job(body: Json) -> TrainingJob:
    return migrate(_validate(TrainingJob, body))


def _validate(model: type[_Record], body: Json) -> _Record:
    name = body["metadata"]["name"]
    try:
        return model.model_validate(body)
    except ValidationError as error:
        raise UsageError(f"{name} is of a newer trainmedic than this command: {describe_errors(error, '')}") from None


async def find_any_job(cluster: ClusterSession, written: str) -> TrainingJob:
    """Also finds a workload of another kind, by KIND/NAME or by the name of its WatchedJob."""
    if "/" not in strip_kind(written, JOB_KINDS):
        return await find_job(cluster, written)
    kind, _, name = written.partition("/")
    job = f"{KindTable().get_shown_name(kind)}/{name}"
    record = name if strip_kind(written, RECORD_KINDS) == name else name_record(job)
    body = await cluster.client.get(paths.watched_job(cluster.namespace, record)) if is_object_name(record) else None
    if body is None and is_object_name(record):
        with suppress(NotFound):  # The CRD is missing.
            body = await _find_troubled_group(cluster, job)
    if body is None:
        raise UsageError(
            f"trainmedic has no record of {written!r} in the namespace {cluster.namespace}. It keeps one once the "
            f"workload has a pod, if its namespace or its pod template has the label {HEALING_LABEL}=Observe"
            " or Heal, spelled just so"
        )
    return _read_workload(body)


async def _find_troubled_group(cluster: ClusterSession, job: str) -> Json | None:
    """A LeaderWorkerSet has a record for each group. Its own name stands for the group that failed last."""
    groups = [
        body
        async for body in cluster.client.list(paths.watched_jobs(cluster.namespace))
        if f"{body['spec']['job'].partition('/')[0]}/{body['spec']['workload']['name']}" == job
    ]

    def get_last_failure(body: Json) -> str:
        return str(max((each["time"] for each in body.get("status", {}).get("incidents", [])), default=""))

    return max(groups, key=get_last_failure, default=None)


def complete_jobs(context: click.Context, _: click.Parameter, partial: str) -> list[str]:
    return _list_names(context, partial, f"/apis/{API_VERSION}/namespaces/{{namespace}}/trainingjobs", JOB_KINDS)


def complete_nodes(context: click.Context, _: click.Parameter, partial: str) -> list[str]:
    return _list_names(context, partial, paths.NODES, NODE_KINDS)


def _complete_namespaces(context: click.Context, _: click.Parameter, partial: str) -> list[str]:
    return _list_names(context, partial, "/api/v1/namespaces", ())


def _complete_contexts(context: click.Context, _: click.Parameter, partial: str) -> list[str]:
    try:
        kubeconfig = read_kubeconfig(context.params["kubeconfig"])
    except UnusableKubeconfig:
        return []
    return [name for name in (kubeconfig.contexts if kubeconfig else ()) if name.startswith(partial)]


def _list_names(context: click.Context, partial: str, path: str, kinds: tuple[str, ...]) -> list[str]:
    flags = ClusterFlags(**{field.name: context.params[field.name] for field in fields(ClusterFlags)})
    prefix = partial.removesuffix(strip_kind(partial, kinds))

    async def read_names(cluster: ClusterSession) -> list[str]:
        objects = cluster.client.list(path.format(namespace=cluster.namespace), metadata_only=True)
        return [prefix + each["metadata"]["name"] async for each in objects]

    return [name for name in run_on_cluster(flags, "TrainingJob", read_names, quiet=True) if name.startswith(partial)]
