"""Which requests are part of a refused uninstall, however slowly they come."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from guardian.admission.handler import AdmissionHandler
from guardian.admission.protection import Stake
from guardian.admission.request import AdmissionRequest
from guardian.core.finding import actor_of
from guardian.core.ids import ObjectId, namespace_id
from guardian.core.memory import Act, Silence
from guardian.store.cache import MemoryCache
from tests.support.scenario import APP, CONFIG, RELEASE, T0, Scenario, view

REQUESTS = {
    "uninstall": (Act.UNINSTALL, ObjectId("", "Secret", "edge", "record")),
    "upgrade": (Act.REVISE, ObjectId("", "Secret", "edge", "next-record")),
    "hook": (Act.PRE_DELETE, ObjectId("batch", "Job", "edge", "hook")),
    "app": (Act.DELETE_OBJECT, APP),
    "config": (Act.DELETE_OBJECT, CONFIG),
    "stray": (Act.DELETE_OBJECT, ObjectId("", "ConfigMap", "edge", "stray")),  # The deployed revision lacks it.
    "namespace": (Act.DELETE_NAMESPACE, namespace_id("edge")),
}
UNINSTALL, DELETING_APP = "An uninstall", f"Deleting {APP}"


class Webhook:
    """Refuses each uninstall, and otherwise only what is part of one."""

    def __init__(self, *statuses):
        scenario = Scenario()
        scenario.see(view(*statuses))
        self.cache = MemoryCache(Mock(persistent=False, load=lambda namespaces: {}), Mock())
        self.cache.update(RELEASE, lambda _: scenario.memory)
        unused = dict.fromkeys(("protection", "index", "scope", "rules", "hints", "clock", "home", "back_up"))
        self.handler = AdmissionHandler(cache=self.cache, on_noted=lambda release: None, **unused)

    def refuses(self, step, **changes):
        """A step is the second, the request, and the user unless that is alice."""
        seconds, name, user, *_ = *step.split(), "alice"
        memory, at, (act, obj) = self.cache.get(RELEASE), T0 + int(seconds), REQUESTS[name]
        uid = memory.observed.record_uid if act is Act.UNINSTALL else name
        request = AdmissionRequest(act, obj, uid, actor_of({"username": user}, "admission"), False, False)
        request = replace(request, annotated=RELEASE if act is Act.DELETE_OBJECT else None, **changes)
        stake = Stake(memory, memory)
        if act is Act.UNINSTALL or changes or self.handler.already_denied(request, [stake], at):
            self.handler.note_denied(request, stake, at)
            return True
        self.handler.note_allowed(request, [memory], at)
        return False

    @property
    def entries(self):
        refused = (entry for entry in self.cache.get(RELEASE).trail if entry.event == "refused")
        return [entry.message.partition(" was refused")[0] for entry in refused]


@pytest.mark.parametrize(
    ("steps", "is_refused"),
    [
        ("40 app", True),
        ("200 app, 450 config", True),
        ("40 hook", True),
        ("1 app, 2 app", True),
        ("1 app, 2 app, 40 config", True),
        ("1 uninstall bob, 2 app bob, 40 app", True),
        ("1 upgrade bob, 40 app", True),
        ("1 app, 40 uninstall, 80 app", True),
        ("-1 upgrade, 40 app", True),  # Another replica saved its earlier note late.
        ("1 app, 40 app", False),
        ("1 app, 4 app, 7 app", False),
        ("1 app bob", False),
        ("40 stray", False),
        ("40 namespace", False),
        ("1 hook, 2 app", False),
        ("1 upgrade, 2 app", False),
        ("300 app", False),
    ],
)
def test_a_refused_uninstall_covers_what_helm_has_yet_to_ask_for(steps, is_refused):
    webhook = Webhook("deployed")
    assert [webhook.refuses(step) for step in ("0 uninstall", *steps.split(", "))][-1] is is_refused


@pytest.mark.parametrize(("step", "is_refused"), [("40 stray", True), ("40 namespace", False)])
def test_any_of_the_releases_objects_may_be_of_a_failed_revision(step, is_refused):
    webhook = Webhook("deployed", "failed")
    webhook.refuses("0 uninstall")
    assert webhook.refuses(step) is is_refused


def test_allowing_the_removal_ends_the_refusals_at_once():
    webhook = Webhook("deployed")
    webhook.refuses("0 uninstall")
    webhook.cache.update(RELEASE, lambda memory: replace(memory, silence=Silence(T0 + 60, allow_removal=True)))
    assert not webhook.refuses("1 app")


@pytest.mark.parametrize(
    ("steps", "collection", "entries"),
    [
        ("0 uninstall, 40 app, 200 config", False, [UNINSTALL]),
        ("0 uninstall, 1 app, 2 app, 3 config", False, [UNINSTALL, DELETING_APP]),
        ("0 uninstall, 1 app bob, 40 config", False, [UNINSTALL, DELETING_APP]),
        ("0 uninstall, 3600 app", False, [UNINSTALL, DELETING_APP]),
        ("0 app, 1 config", False, [DELETING_APP, f"Deleting {CONFIG}"]),
        ("0 app, 1 config", True, [DELETING_APP]),
        ("0 app, 40 config", True, [DELETING_APP, f"Deleting {CONFIG}"]),
    ],
)
def test_each_refused_command_has_one_entry(steps, collection, entries):
    webhook = Webhook("deployed")
    for step in steps.split(", "):
        webhook.refuses(step, collection=collection)
    assert webhook.entries == entries
