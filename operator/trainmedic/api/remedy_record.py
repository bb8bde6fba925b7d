"""The remedies that have worked for a job, which outlive it so that a like job can start with them."""

from trainmedic.api.base import Metadata, Model, Time
from trainmedic.api.status import Overrides


class RemedyRecordSpec(Model):
    job: str
    """The name of the job for which the remedies worked."""
    image: str
    """The trainer's image."""
    overrides: Overrides
    """The remedies."""
    settings: dict[str, str]
    """Digests of that job's own settings. A new job takes a remedy only if it has the same setting."""
    expires: Time
    """When the remedies are forgotten."""


class RemedyRecord(Model):
    """Remedies that a new job in this namespace starts with, if it has the same image and a like command."""

    metadata: Metadata
    spec: RemedyRecordSpec
    """What has worked. Delete the object to have it forgotten."""
