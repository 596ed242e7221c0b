"""Which unread things make a report incomplete."""

import math
from dataclasses import replace

import pytest

from guardian.checks.drift.check import OBJECT_DRIFTED
from guardian.checks.upgrades import UPGRADES
from guardian.core import ids
from guardian.core.health import Health
from guardian.core.ids import Kind, ObjectId
from guardian.core.lifecycle import Lifecycle, Observed, State, TrackedObject
from guardian.core.memory import Memory
from guardian.core.record import DeclaredObject
from guardian.core.view import (
    NO_SURROUNDINGS,
    Dependency,
    Gap,
    LiveObject,
    Need,
    Read,
    Snapshot,
    Uncompared,
    Unseen,
    Webhook,
    WebhooksSpec,
)
from guardian.reconcile.reconciler import Reading, Requeue
from guardian.reconcile.report import blind_spots
from tests.checks.test_upgrades import OTHER, deployed
from tests.support.rig import Rig
from tests.support.scenario import APP, DECLARED, RELEASE, RUNNING, rules, view

SECRET, CLAIM = ObjectId("", "Secret", "edge", "tls"), ObjectId(*ids.CLAIM, "edge", "data")
CRD, SERVICE = ObjectId(*ids.CRD, "", "widgets.example.com"), ObjectId(*ids.SERVICE, "edge", "ngf")
ROLE = ObjectId("rbac.authorization.k8s.io", "ClusterRole", "", "ngf")
HOOKS = ObjectId("admissionregistration.k8s.io", "ValidatingWebhookConfiguration", "", "ngf")
WIDGET = ObjectId("example.com", "Widget", "edge", "knob")
KINDS = (
    *(obj.type for obj in (SECRET, CLAIM, CRD, ROLE, APP)),
    *(ids.POD, ids.NAMESPACE, ids.API_SERVICE, ids.VOLUME, Kind("", "Node")),
    Kind("discovery.k8s.io", "EndpointSlice"),
)
FORBIDDEN = tuple(Gap(kind.kind, "forbidden", Read("list", kind.kind, None, kind), True) for kind in KINDS)
WORKLOAD = "RolloutStalled WorkloadFailing WorkloadUnavailable"


def around(seen=None, **facts):
    return replace(seen or view("deployed"), surroundings=NO_SURROUNDINGS._replace(**facts))


def needing(obj, need=Need.REFERENCED):
    return around(dependencies={obj: Dependency(need, (APP,))}, objects={obj: Unseen.SKIPPED})


def declaring(obj, seen):
    declared = DECLARED | {obj: DeclaredObject("v1", obj.kind, obj.namespace, obj.name)}
    return view("deployed", objects=RUNNING | {obj: seen}, declared=declared)


def ignoring(rule):
    return f"rules: [{{{rule}, ignore: true}}]"


def blind(seen, text="", memory=None, unread=FORBIDDEN):
    gaps = blind_spots(seen, memory or Memory(RELEASE), rules(text), unread)
    return {
        gap.what: " ".join(sorted(c for each in gaps if each.what == gap.what for c in each.checks)) for gap in gaps
    }


WEBHOOK = declaring(HOOKS, LiveObject("hooks", spec=WebhooksSpec((Webhook("check", SERVICE, True),))))
SCALED = view(
    "deployed",
    uncompared={APP: Uncompared(Gap("autoscalers", "forbidden", checks=(OBJECT_DRIFTED,)), ".spec.replicas")},
)


@pytest.mark.parametrize(
    ("seen", "text", "expected"),
    [
        (view("deployed"), "", {}),
        (needing(SECRET), "", {"Secret": "DependencyMissing"}),
        (needing(SECRET), ignoring("check: DependencyMissing"), {}),
        (needing(SECRET), ignoring("match: {release: ngf}"), {}),
        (needing(SECRET), ignoring("match: {release: other}"), {"Secret": "DependencyMissing"}),
        (needing(SECRET), ignoring("match: {down: false}"), {"Secret": "DependencyMissing"}),
        (needing(CLAIM, Need.STATEFUL_CLAIM), "", {"PersistentVolumeClaim": "DataLost DependencyMissing"}),
        (needing(CLAIM), ignoring("check: DependencyMissing"), {"PersistentVolumeClaim": "DataLost"}),
        (needing(CRD, Need.CRD), "", {"CustomResourceDefinition": "DependencyMissing"}),
        (needing(CRD, Need.CRD), ignoring("check: DependencyMissing, match: {cause: crd}"), {}),
        (
            declaring(ROLE, Unseen.SKIPPED),
            "",
            {"ClusterRole": "ObjectDrifted ObjectMissing ObjectRecreated ObjectTerminating"},
        ),
        (declaring(ROLE, Unseen.SKIPPED), ignoring("match: {kind: ClusterRole}"), {}),
        (declaring(APP, LiveObject("app", health=Health(1, 0, diagnoses=None))), "", {"Pod": WORKLOAD}),
        (around(selects_pods={SERVICE: None}), "", {"Pod": "BackendMissing"}),
        (around(WEBHOOK, has_endpoints={SERVICE: None}), "", {"EndpointSlice": "BackendMissing"}),
        (around(WEBHOOK, has_endpoints={SERVICE: True}), "", {}),
        (
            around(declaring(WIDGET, LiveObject("knob")), owners_searched=False),
            "",
            {"Deployment": f"DependencyMissing {WORKLOAD}"},
        ),
        (SCALED, "", {"autoscalers": "ObjectDrifted"}),
        (SCALED, ignoring("check: ObjectDrifted"), {}),
        (SCALED, "ignoreDrift: [{paths: [.spec.replicas]}]", {}),
        (
            view("deployed"),
            "rules: [{check: ObjectDrifted, match: {namespaceSelector: tier=prod}, severity: critical}]",
            {"Namespace": "ObjectDrifted"},
        ),
        (view("deployed", known=False), "", {"the release edge/ngf": ""}),
    ],
)
def test_a_read_counts_only_if_a_check_that_is_not_ignored_needs_it(seen, text, expected):
    assert blind(seen, text) == expected


def test_a_right_that_is_missing_in_another_namespace_does_not_count():
    elsewhere = Gap("secrets in shop", "forbidden", Read("list", "secrets", "shop", SECRET.type), True)
    assert blind(needing(SECRET), unread=[elsewhere]) == {}


@pytest.mark.parametrize(("had", "expected"), [(SERVICE, {}), (ROLE, {"APIService": "BackendMissing"})])
def test_only_a_release_that_reached_beyond_its_namespace_can_have_left_callers(had, expected):
    memory = Memory(RELEASE, Observed(objects=(TrackedObject(had, "v1", True, "1"),)), Lifecycle(State.ACCEPTED))
    assert blind(around(view(objects={}), callers=None), memory=memory) == expected


def test_a_missing_right_is_not_retried_and_leaves_the_release_quiet():
    rig = Rig()
    reading = Reading(Snapshot({RELEASE: needing(SECRET)}, skipped=FORBIDDEN), {})
    assert rig.reconciler.reconcile(reading, RELEASE) == Requeue()
    assert rig.reconciler.is_quiet(RELEASE)
    rig.reconciler.finish_scan(Reading(Snapshot({}), {}))
    assert [gap.what for gap in rig.views.unknown] == ["Secret"]


def test_a_read_that_fails_between_scans_counts_until_it_succeeds():
    rig, failed = Rig(), Gap("deployments.apps in edge", "failed (500)")
    rig.see(RELEASE, view("deployed", objects=RUNNING | {APP: Unseen.UNKNOWN}, gaps=(failed,)))
    assert rig.views.unknown == (failed._replace(releases=(RELEASE,)),)
    rig.see(RELEASE, view("deployed"))
    assert rig.views.unknown == ()


def test_a_release_that_cannot_be_judged_is_unknown_until_it_can(monkeypatch):
    rig = Rig()
    rig.see(RELEASE, view("deployed"))
    with monkeypatch.context() as patch:
        patch.setattr("guardian.reconcile.reconciler.judge", lambda *_: 1 / 0)
        rig.see(RELEASE, view("deployed", "failed"))
    assert [gap.releases for gap in rig.views.unknown] == [(RELEASE,)]
    rig.scan()
    assert (rig.views.unknown, rig.checks(RELEASE)) == ((), ["ReleaseFailed"])


@pytest.mark.parametrize(
    ("check", "second"),
    [("ReleaseDowngraded", deployed(2, version="1.0.0")), ("ReleaseReplaced", deployed(2, "other", has=(OTHER,)))],
)
def test_a_release_with_a_timer_is_not_at_rest_though_its_finding_is_ignored(check, second):
    rig = Rig(ignoring(f"check: {check}"))
    rig.see(RELEASE, deployed(1, version="2.0.0"))
    assert rig.reconciler.is_quiet(RELEASE)
    rig.see(RELEASE, second)
    assert (rig.checks(RELEASE), rig.reconciler.is_quiet(RELEASE)) == ([], False)

    after = rig.reconciler.reconcile(rig.reconciler.read([RELEASE]), RELEASE).after
    assert after < math.inf
    rig.clock.advance(after)
    rig.scan()
    assert rig.reconciler.is_quiet(RELEASE)
    assert UPGRADES.of(rig.cache.get(RELEASE)).replacement is None
