"""Reads, writes and expires RemedyRecords. They only save a job a failure, so no trouble with them holds a job up."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NoReturn

from pydantic import ValidationError

from trainmedic.api.constants import API_VERSION
from trainmedic.api.remedy_record import RemedyRecord
from trainmedic.kube import paths
from trainmedic.kube.client import API_FAILURES, ApiError, Client, Conflict, describe_without_reply

EXPIRY_INTERVAL = 3600

log = logging.getLogger(__name__)


async def read_record(client: Client, namespace: str, name: str) -> RemedyRecord | None:
    try:
        body = await client.get(f"{paths.REMEDY_RECORD.get_path(namespace)}/{name}")
        return RemedyRecord.model_validate(body) if body else None
    except (ApiError, ValidationError) as error:
        log.warning("Cannot read the RemedyRecord %s/%s: %s", namespace, name, type(error).__name__)
        return None


async def write_record(client: Client, namespace: str, record: RemedyRecord) -> None:
    """The newest replaces any other of its name."""
    path, name = paths.REMEDY_RECORD.get_path(namespace), record.metadata.name
    body = {
        "apiVersion": API_VERSION,
        "kind": "RemedyRecord",
        "metadata": {"name": name},
        "spec": record.spec.to_json(),
    }
    try:
        try:
            await client.create(path, body)
        except Conflict:
            await client.delete(f"{path}/{name}")
            await client.create(path, body)
    except ApiError as error:
        log.warning("Cannot write the RemedyRecord %s/%s: %s", namespace, name, describe_without_reply(error))


async def expire_records(client: Client, namespaces: Sequence[str]) -> NoReturn:
    while True:
        for namespace in namespaces:
            try:
                await _delete_expired(client, namespace)
            except API_FAILURES as error:
                log.warning("Cannot delete expired RemedyRecords: %s", describe_without_reply(error))
        await asyncio.sleep(EXPIRY_INTERVAL)


async def _delete_expired(client: Client, namespace: str) -> None:
    async for body in client.list(paths.REMEDY_RECORD.get_path(namespace)):
        metadata = body["metadata"]
        if datetime.fromisoformat(body["spec"]["expires"].upper()) <= datetime.now(UTC):
            path = f"{paths.REMEDY_RECORD.get_path(metadata['namespace'])}/{metadata['name']}"
            await client.delete(path, uid=metadata["uid"])
