"""The operation that a plan is about, and what the plan finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from guardian.core import ids
from guardian.core.fields import Json, mappings, text
from guardian.core.ids import ObjectId, ReleaseId
from guardian.helm.change import Revision
from guardian.helm.effects import Live, Operation, ordinals_of

_MOST_REPLICAS = 1000


class Verb(StrEnum):
    INSTALL = "install"
    UPGRADE = "upgrade"
    ROLLBACK = "rollback"
    UNINSTALL = "uninstall"

    @property
    def operation(self) -> Operation:
        return Operation[self.name]


class Effect(StrEnum):
    """What a risk comes to, the worst first."""

    FAILS = "fails"  # Helm would exit with an error.
    DESTROYS = "destroys"  # Data would be deleted.
    BREAKS = "breaks"  # Helm would succeed, and something would stop working.
    NOTE = "note"


_CAUSES = {
    Effect.FAILS: (
        *("locked", "render", "not-owned", "unserved-api", "immutable-field", "invalid", "field-conflict"),
        *("forbidden", "quota", "refused", "hook-exists", "kept-object", "record-too-large"),
    ),
    Effect.DESTROYS: ("claim", "volume", "namespace", "crd"),
    Effect.BREAKS: (
        *("secret-regenerated", "claim-stranded", "selector", "reference", "crd-outdated", "replaced"),
        *("pods-refused", "needed-by-other"),
    ),
    Effect.NOTE: ("overwrites-edit", "restarts", "downgrade", "left-behind", "field-ignored", "hook-runs"),
}
EFFECT_OF = {cause: effect for effect, causes in _CAUSES.items() for cause in causes}


class Risk(NamedTuple):
    """One thing that the operation would do. Its text holds names, and never a value."""

    cause: str  # a key of EFFECT_OF
    object: ObjectId | None
    message: str  # whole sentences, which name the object
    hint: str = ""  # the way out

    @property
    def effect(self) -> Effect:
        return EFFECT_OF[self.cause]


class Unknown(NamedTuple):
    """Something that could not be tried."""

    message: str  # a whole sentence, which names the missing right if there is one


Result = Risk | Unknown


class WouldFail(Exception):
    """Helm would stop before it has a manifest to send. The arguments are the Risks."""


class CannotTell(Exception):
    """The plan cannot go on. The text is an Unknown's."""


@dataclass(frozen=True)
class Flags:
    """Those of Helm's flags that change what it sends."""

    force_replace: bool = False  # or --force
    force_conflicts: bool = False
    take_ownership: bool = False
    no_hooks: bool = False
    create_namespace: bool = False
    skip_crds: bool = False
    keep_history: bool = False
    waits: bool = False  # for the manifest's objects to be ready
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)  # of the record


class Hook(NamedTuple):
    """One object of a hook that the operation runs."""

    object: ObjectId
    body: Json
    event: str  # such as pre-upgrade
    policies: tuple[str, ...]  # Helm's default is filled in.


@dataclass(frozen=True, repr=False, kw_only=True)
class Candidate:
    """An operation that Helm has not run yet. It holds values."""

    verb: Verb  # `upgrade --install` of a new release is an install.
    release: ReleaseId
    helm: int  # the major version
    server_side: bool  # whether Helm would use server-side apply
    flags: Flags
    driver: str  # of the records
    current: Revision | None  # what Helm takes as the old manifest; None for an install
    target: Revision | None  # the new record, without Helm's label and annotations; None for an uninstall
    hooks: tuple[Hook, ...]  # in the order in which they run; none with --no-hooks
    # The existing objects of both manifests, the hooks, crds/ and `new_claims`, and the release's namespace.
    live: Live
    twin: Revision | None = None  # the target rendered again, if it takes up old claims; what differs is random
    pruned: int | None = None  # the first revision whose record Helm deletes before all else
    unread: frozenset[ObjectId] = frozenset()  # not allowed; reported as unknown, but for the release's namespace

    @property
    def old(self) -> Mapping[ObjectId, Json]:
        return self.current.manifest.objects if self.current else {}

    @property
    def new(self) -> Mapping[ObjectId, Json]:
        """The target's objects, in Helm's order."""
        return self.target.manifest.objects if self.target else {}

    @property
    def updates_crds(self) -> bool:
        """Whether Helm writes crds/ over the CRDs that exist, which only a server-side install does."""
        return self.verb is Verb.INSTALL and self.server_side and not self.flags.skip_crds

    def new_claims(self, obj: ObjectId) -> dict[ObjectId, Json]:
        """Returns the claims that a StatefulSet of the target has, and did not have, each with its template."""
        before, after = (_claims(obj, side.get(obj, {})) for side in (self.old, self.new))
        return {claim: template for claim, template in after.items() if claim not in before}


def _claims(obj: ObjectId, body: Json) -> dict[ObjectId, Json]:
    templates = mappings(body, "spec", "volumeClaimTemplates") if obj.type == ids.STATEFUL_SET else []
    return {
        ObjectId(*ids.CLAIM, obj.namespace, f"{text(template, 'metadata', 'name')}-{obj.name}-{ordinal}"): template
        for template in templates
        for ordinal in ordinals_of(body)[:_MOST_REPLICAS]
    }
