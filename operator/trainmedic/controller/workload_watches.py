"""Watches the pods that have the label trainmedic.io/healing, and the pods of each namespace that has it.

The API server does the selecting, so no other pod is ever sent. Nothing here can stop the controller: without the
WatchedJob CRD or a right, these watches wait for it, and TrainingJobs are healed meanwhile.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from trainmedic.api.base import Json
from trainmedic.api.constants import HEALING_LABEL, HELPER_LABEL, JOB_LABEL
from trainmedic.api.status import Phase
from trainmedic.api.trainingjob import HealingMode
from trainmedic.controller.cache import Cache, JobKey
from trainmedic.controller.workload_cache import WorkloadCache
from trainmedic.kube import paths
from trainmedic.kube.client import Client
from trainmedic.kube.watch import Watch

_LABELLED = f"{HEALING_LABEL} in ({','.join(HealingMode)})"
# A pod's own label outranks its namespace's, so any other value on a pod opts it out.
_NOT_OURS = f"!{JOB_LABEL},!{HELPER_LABEL}"
_LABELLED_PODS, _UNLABELLED_PODS = f"{_LABELLED},{_NOT_OURS}", f"!{HEALING_LABEL},{_NOT_OURS}"


class WorkloadWatches:
    def __init__(self, client: Client, cache: Cache, workloads: WorkloadCache, scopes: Sequence[str]) -> None:
        """Each scope is a namespace that the controller serves, or else the one scope is every namespace."""
        self._client, self._cache, self._workloads, self._scopes = client, cache, workloads, scopes
        self._tasks = asyncio.TaskGroup()
        self._of_scope: dict[str, list[Watch]] = {}
        self._of_namespace: dict[str, tuple[Watch, asyncio.Task[None]]] = {}
        self._namespace_names: dict[str, str] = {}
        self._record_keys: dict[str, JobKey] = {}

    async def run(self) -> None:
        async with self._tasks:
            for scope in self._scopes:
                on_listed = partial(self._watch_scope, scope)
                records = Watch(
                    self._client, paths.watched_jobs(scope), self._upsert_record, self._remove_record, on_listed
                )
                self._tasks.create_task(records.run())
            await asyncio.Event().wait()

    def is_synced(self, namespace: str) -> bool:
        """Until then, a workload would seem to lack some of its pods."""
        return self._is_scope_listed(namespace) and (
            namespace not in self._of_namespace or self._of_namespace[namespace][0].is_listed
        )

    def _is_scope_listed(self, namespace: str) -> bool:
        watches = self._get_scope_watches(namespace)
        return bool(watches) and all(each.is_listed for each in watches)

    def _get_scope_watches(self, namespace: str) -> list[Watch]:
        return self._of_scope.get(namespace) or self._of_scope.get(paths.EVERY_NAMESPACE, [])

    def _watch_scope(self, scope: str) -> None:
        if scope in self._of_scope:
            return
        on_listed = partial(self._enqueue_jobs, scope)
        # A right to one namespace by name covers only a request that selects that name.
        fields = f"metadata.name={scope}" if scope else ""
        callbacks = self._upsert_namespace, self._remove_namespace, on_listed
        self._of_scope[scope] = [
            self._make_pod_watch(scope, _LABELLED_PODS, on_listed),
            Watch(self._client, paths.NAMESPACE.get_path(), *callbacks, _LABELLED, fields),
        ]
        for watch in self._of_scope[scope]:
            self._tasks.create_task(watch.run())

    def _make_pod_watch(self, scope: str, selector: str, on_listed: Callable[[], None]) -> Watch:
        on_removal = partial(self._remove_pod, scope)
        return Watch(self._client, paths.pods(scope), self._workloads.upsert_pod, on_removal, on_listed, selector)

    def _remove_pod(self, scope: str, uid: str, last: Json | None) -> None:
        """A pod whose label changes may move from one watch to another, and either may say so first."""
        namespace = last["metadata"]["namespace"] if last else scope
        others = [watch for name, (watch, _) in self._of_namespace.items() if namespace in (name, "")]
        if not any(uid in each.uids for each in (*self._get_scope_watches(namespace), *others)):
            self._workloads.remove_pod(uid, last)

    def _upsert_namespace(self, body: Json) -> None:
        name, value = body["metadata"]["name"], body["metadata"]["labels"][HEALING_LABEL]
        self._namespace_names[body["metadata"]["uid"]] = name
        before, self._workloads.namespace_labels[name] = self._workloads.namespace_labels.get(name), value
        if name not in self._of_namespace:
            watch = self._make_pod_watch(name, _UNLABELLED_PODS, partial(self._enqueue_jobs, name))
            self._of_namespace[name] = watch, self._tasks.create_task(watch.run())
        elif before != value:
            self._enqueue_jobs(name)

    def _remove_namespace(self, uid: str, _: Json | None) -> None:
        name = self._namespace_names.pop(uid, None)
        if name is None or name in self._namespace_names.values():  # A new namespace may have taken its name.
            return
        del self._workloads.namespace_labels[name]
        watch, task = self._of_namespace.pop(name)
        task.cancel()
        for pod in watch.uids:
            self._remove_pod(name, pod, None)
        self._enqueue_jobs(name)

    def _upsert_record(self, body: Json) -> None:
        key = self._record_keys[body["metadata"]["uid"]] = JobKey(body["metadata"]["namespace"], body["spec"]["job"])
        self._cache.watched_phases[key] = body.get("status", {}).get("phase", Phase.PENDING)
        self._workloads.enqueue_job(key)

    def _remove_record(self, uid: str, _: Json | None) -> None:
        """The reconcile finds out whether another record has taken its place."""
        if key := self._record_keys.pop(uid, None):
            self._workloads.enqueue_job(key)

    def _enqueue_jobs(self, scope: str) -> None:
        for key in {*self._cache.watched_phases, *self._workloads.list_jobs()}:
            if scope in (paths.EVERY_NAMESPACE, key.namespace):
                self._workloads.enqueue_job(key)
