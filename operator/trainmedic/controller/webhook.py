"""The admission webhook: it changes the pods of workloads that are healed, and refuses a TrainingJob that cannot run.

It fails open: the chart has the API server admit the object if the webhook is out of reach, or answers with an error.
"""

import base64
import json
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from trainmedic.api.base import Json
from trainmedic.api.pod_template import SpecError
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.controller.pod_admission import PodAdmission
from trainmedic.controller.pod_control import create_pods
from trainmedic.kube.client import API_FAILURES, Client, describe_without_reply
from trainmedic.lifecycle.context import Settings
from trainmedic.lifecycle.states.validating import describe_invalid_pod, list_warnings, read_valid_templates
from trainmedic.manifests.trainer import render_dry_run_pod
from trainmedic.util.logs import strip_message
from trainmedic.util.text import sanitize

# An update carries an object twice, and the API server stores at most 3 MiB of one.
MAX_REQUEST_BYTES = 7 << 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Webhook:
    client: Client
    settings: Settings
    pods: PodAdmission | None

    @property
    def routes(self) -> list[web.RouteDef]:
        reviews = {"/pods": self._review_pod, "/trainingjobs": self._review_job}
        return [web.post(path, partial(_answer, review)) for path, review in reviews.items()]

    async def _review_pod(self, request: Json) -> Json:
        before = request["object"]
        after = await self.pods.admit(request["namespace"], before) if self.pods else before
        patch = [
            {"op": "add", "path": f"/{part}/{field}", "value": value}
            for part in ("metadata", "spec")
            for field, value in after[part].items()
            if value != before[part].get(field)
        ]
        return (
            {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()} if patch else {}
        )

    async def _review_job(self, request: Json) -> Json:
        """A job that has the mistake already can still be edited, as to suspend it."""
        job, old = TrainingJob.model_validate(request["object"]), request.get("oldObject")
        if old and old["spec"] == request["object"]["spec"]:
            return {}
        mistake, warnings = await self._find_mistake(job)
        if mistake and not (old and (await self._find_mistake(TrainingJob.model_validate(old)))[0] == mistake):
            return {"allowed": False, "status": {"code": 400, "message": sanitize(mistake)}}
        return {"warnings": [sanitize(each) for each in warnings]}

    async def _find_mistake(self, job: TrainingJob) -> tuple[str, list[str]]:
        try:
            templates = read_valid_templates(job.spec)
        except SpecError as mistake:
            return str(mistake), []
        pods = [render_dry_run_pod(job, template) for template in templates]
        refusal = await create_pods(self.client, job.metadata.namespace, pods, self.settings.helper, dry_run=True)
        warnings = [message for _, message in list_warnings(job.spec, templates[0])]
        return describe_invalid_pod(refusal) if refusal and refusal.is_invalid else "", warnings


async def _answer(review: Callable[[Json], Awaitable[Json]], request: web.Request) -> web.Response:
    try:
        asked = (await request.json())["request"]
        response = {"uid": asked["uid"], "allowed": True}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise web.HTTPBadRequest(text="That is no AdmissionReview.\n") from None
    try:
        response |= await review(asked)
    except API_FAILURES as error:
        log.warning("Cannot review an object: %s", describe_without_reply(error))
        raise web.HTTPServiceUnavailable from None
    except Exception as error:
        log.error("Cannot review an object", exc_info=strip_message(error))
        raise web.HTTPInternalServerError from None
    return web.json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
