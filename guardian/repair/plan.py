"""The input and the output of a repair action's planner."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from guardian.checks.dependencies.read import RetainedVolume, retained_volumes
from guardian.core.errors import GuardianError
from guardian.core.fields import Json, text
from guardian.core.hints import Hints
from guardian.core.ids import Kind, ObjectId
from guardian.core.memory import Memory
from guardian.core.repair import Action, Backup, Intent, Permit, RepairRequest
from guardian.core.text import Passage, some
from guardian.core.view import ReleaseView, Scope
from guardian.helm.effects import Effects, Manifest, Operation, read_manifest
from guardian.kube.api import Api, Resource
from guardian.kube.discovery import Discovery
from guardian.read.forecast import forecast
from guardian.read.reader import Reader
from guardian.rules.load import load_rules
from guardian.rules.schema import Rules


class CannotRepair(GuardianError):
    """The repair does not fit the release as it is. Nothing has been changed."""

    def __init__(self, reason: str, *lifted_by: Permit) -> None:
        super().__init__(reason)
        self.lifted_by = lifted_by


class TryAgain(CannotRepair):
    """The release changed while the repair was planned."""


class RepairFailed(GuardianError):
    def __init__(self, message: str, private: str = "") -> None:
        super().__init__(message)
        self.private = private  # can quote values, so it is only for the caller's own terminal


@dataclass(frozen=True)
class Step:
    description: str
    act: Callable[[], object] = field(compare=False)
    fields: tuple[str, ...] = ()  # what it overwrites: paths, with no values but images and replica counts
    basis: object = field(default=None, repr=False)  # the values that it overwrites, so that a later plan can differ

    @property
    def in_one_line(self) -> str:
        return f"{self.description}, overwriting {some(self.fields, 10)}" if self.fields else self.description


class Links(NamedTuple):
    """What a restore gives to other releases and needs of them. It decides the order of several restores."""

    defines: frozenset[Kind] = frozenset()  # by the CRDs that it creates
    operates: frozenset[str] = frozenset()  # the custom API groups that its roles let its workloads watch
    is_called: bool = False  # It creates a webhook or an APIService, which other restores' requests may go through.
    owns: frozenset[ObjectId] = frozenset()  # what it creates from its manifest
    custom_kinds: frozenset[Kind] = frozenset()  # of its manifest's objects
    left_out: frozenset[ObjectId] = frozenset()


@dataclass(frozen=True)
class Plan:
    """The steps of one repair, and the objects that the steps affect."""

    steps: tuple[Step, ...]
    summary: str  # what has happened once it is done
    touches: tuple[ObjectId, ...] = ()
    left: tuple[str, ...] = ()  # what will not come back, and why
    waits_for: tuple[ObjectId, ...] = ()
    verify: Callable[[], None] = field(default=lambda: None, compare=False)
    remedies: tuple[Passage, ...] = ()  # how a person gets back what is left
    needs_permits: tuple[Permit, ...] = ()  # with which less would be left
    links: Links = Links()
    is_partial: bool = False  # The release needs some of what is left.
    needs_volumes: tuple[ObjectId, ...] = ()  # what is left only because it would be empty
    effects: Effects = Effects()
    source: Json | None = field(default=None, compare=False, repr=False)  # the record whose documents it writes


@dataclass
class RepairContext:
    """Everything that an action needs to plan and run a repair of one release."""

    api: Api
    request: RepairRequest
    view: ReleaseView
    memory: Memory
    backup: Callable[[], Backup | None]
    raise_if_stopped: Callable[[], None]  # A step that waits calls this, which raises if the repair must stop.
    hints: Hints = field(default_factory=Hints)
    rules: Rules = field(default_factory=lambda: load_rules(None))
    coming_kinds: frozenset[Kind] = frozenset()  # An earlier restore of the same command creates their CRDs.
    labels_of_namespace: Callable[[str], dict[str, str]] = lambda namespace: {}  # as another release remembers them

    @cached_property
    def discovery(self) -> Discovery:
        return Discovery(self.api)

    @cached_property
    def retained(self) -> list[RetainedVolume] | None:
        return retained_volumes(Reader(self.api, Scope()))

    def manifest(self, record: Json) -> Manifest:
        namespace = text(record, "namespace") or self.view.release.namespace
        return read_manifest(record, lambda declared: self.discovery.locate(declared, namespace)[0])

    def effects(self, operation: Operation, current: Manifest, target: Manifest) -> Effects:
        return forecast(self.api, self.discovery, operation, current, target)

    def find(self, resource: Resource, obj: ObjectId) -> Json | None:
        """Returns the object's metadata, or None."""
        return self.api.find(resource, obj.namespace, obj.name, whole=False)

    def wrong_status(self, action: Action, fitting: str) -> CannotRepair:
        """Returns the error for a release that is not, say, "a pending" one."""
        status = self.view.status or "without records"
        return CannotRepair(f"{action} is for {fitting} release, and this one is {status}")


def served_as(discovery: Discovery, kind: Kind, api_version: str) -> Resource | None:
    """Returns the kind's resource in exactly this version, since fields differ between versions."""
    resource = discovery.resource(kind, api_version) if discovery.serves(api_version, kind.kind) else None
    return resource and resource._replace(api_version=api_version)


class Progress(Enum):
    """How far an interrupted repair got, as the release shows it."""

    DONE = auto()  # Only the outcome is missing.
    UNFINISHED = auto()  # A new plan can finish the repair.
    RUNNING = auto()  # The Helm that the repair started may still be at work.
    OVERTAKEN = auto()  # Someone else has changed the release, so the repair no longer applies.


class Planner(Protocol):
    """What the module of each action offers."""

    def plan(self, context: RepairContext, /) -> Plan: ...

    def progress(self, view: ReleaseView, intent: Intent, now: float, /) -> Progress: ...


def planner_of(action: Action) -> Planner:
    return cast(Planner, import_module(f"guardian.repair.actions.{action.name.lower()}"))
