"""The few facts of a live object's spec that checks need. They are names and labels, and never values."""

from collections.abc import Mapping
from typing import NamedTuple

from guardian.core.ids import ObjectId
from guardian.core.trail import Images


class PodTemplate(NamedTuple):
    """What a workload's pods are labelled with, and what they need."""

    labels: Mapping[str, str]
    required: tuple[ObjectId, ...]  # No pod starts without these.
    pull_secrets: tuple[ObjectId, ...]  # A pod starts without these if its image is public or cached.
    in_use: bool  # A pod of this very template is ready, so all that is required has existed.
    claims: tuple[ObjectId, ...] = ()  # that a StatefulSet makes for today's replicas
    claims_epoch: str = ""  # UID/GENERATION of a StatefulSet that deletes claims when it is scaled down
    images: Images = ()


class ServiceSpec(NamedTuple):
    selector: Mapping[str, str]
    external: bool  # an ExternalName Service, which never has endpoints


class ClaimSpec(NamedTuple):
    volume: str
    bound: bool
    prefilled: bool  # from a snapshot or another claim


class Webhook(NamedTuple):
    name: str
    service: ObjectId | None  # None if it is called by URL
    has_ca: bool


class WebhooksSpec(NamedTuple):
    fail_closed: tuple[Webhook, ...]  # While one of these cannot be called, its requests are refused.


class ApiServiceSpec(NamedTuple):
    service: ObjectId | None
    available: bool
    reason: str
    since: float | None


class NamespaceSpec(NamedTuple):
    blocker: str  # a sentence on what keeps a terminating namespace from going


class CustomSpec(NamedTuple):
    generation: int  # 0 where it also counts writes of the status


Spec = PodTemplate | ServiceSpec | ClaimSpec | WebhooksSpec | ApiServiceSpec | NamespaceSpec | CustomSpec
