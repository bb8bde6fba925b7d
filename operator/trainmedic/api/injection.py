"""What the webhook has put into a pod of a workload, beside the supervisor. An annotation of the pod records it."""

from pydantic import Field

from trainmedic.api.base import Model
from trainmedic.api.status import Overrides, Remembered


class Injection(Model):
    workload_uid: str
    overrides: Overrides = Overrides()
    """The pod was created with this memory and this /dev/shm. Variables come with each order."""
    avoided_nodes: list[str] = Field(default_factory=list)
    """The pod cannot be placed on these."""
    remembered: Remembered | None = None
