"""The daemon's repairs."""

from collections.abc import Callable

import pytest

from sandbox.client import Client, path
from sandbox.helm import Helm
from sandbox.proxy import Proxy, Request
from sandbox.waiting import wait_until
from tests.support.command import Guardian
from tests.support.daemon import DaemonFixture
from tests.support.incidents import (
    ABSENCES,
    ENFORCE,
    KINDS,
    assert_secret,
    assert_upgrades_cleanly,
    assert_whole,
    fail_upgrade,
    history,
    kill_in_hook,
    kill_upgrade,
    let_a_daemon_see,
    password,
    repair,
    rule,
    settings,
    uids,
)
from tests.support.rollouts import wait_for_rollouts


@pytest.mark.slow
def test_rules_unlock_roll_back_and_restore_and_every_outcome_is_told(
    helm: Helm, run: Callable[..., DaemonFixture], client: Client, laptop: Guardian, proxy: Proxy
) -> None:
    namespace = helm.namespace
    releases = "locked", "killed", "failed", "stuck", "ngf", "refused"
    for release in releases:
        helm.install(release, values={**settings(release, old="1"), "hooks": {"pre-delete": "hold"}})
    secret = password(helm)
    client.delete(kill_in_hook(helm, "pre-delete", "uninstall", "stuck"))
    let_a_daemon_see(run, helm)
    kill_upgrade(helm, "locked", settings("locked", old="1"))
    kill_upgrade(helm, "killed", settings("killed", dead="1"))
    fail_upgrade(helm, "failed", values=settings("failed", dead="1"))
    rules = [
        rule(namespace, "unlock", "ReleasePending", "locked"),
        rule(namespace, "rollback", "ReleasePending", "killed"),
        rule(namespace, "rollback", "ReleaseFailed", "failed"),
        rule(namespace, "restore", "ReleaseUninstalling", "stuck"),
        rule(namespace, "restore", ABSENCES),
    ]
    daemon = run(kubeconfig=proxy.kubeconfig(), helm=helm, repairs=ENFORCE | {"perRelease": "9/1h"}, rules=rules)

    for release in releases[:3]:
        daemon.wait_repair(release, "done")
    assert history(helm, "locked") == ["deployed", "failed"]
    assert history(helm, "killed") == history(helm, "failed") == ["superseded", "failed", "deployed"]
    daemon.wait_repair("stuck", "held", "never seen deployed")
    repair(laptop, "--action=restore", release="stuck")
    daemon.wait_repair("stuck", "done")
    daemon.settle()
    client.delete(kill_in_hook(helm, "pre-delete", "uninstall", "stuck"))
    daemon.wait_repair("stuck", "done", times=2)

    losses = (
        lambda: client.delete(path("deployments", namespace, "ngf")),
        lambda: client.delete(helm.record_path("ngf", 1)),
        lambda: helm.uninstall("ngf", "--no-hooks"),
    )
    for times, lose in enumerate(losses, 1):
        lose()
        daemon.wait_repair("ngf", "done", times=times)
        assert_whole(helm)
    assert password(helm) == secret

    with proxy.breaking(403, lambda request: request.method == "PATCH" and "/services/" in request.path):
        client.delete(path("services", namespace, "refused"))
        daemon.wait_repair("refused", "failed", "cannot create Service")

    wait_for_rollouts(client, namespace)
    daemon.settle()
    assert [state for state in daemon.states() if state.endswith(("ngf", "stuck"))] == []
    counts = {("unlock", "done"): 1, ("rollback", "done"): 2, ("restore", "done"): 5, ("restore", "failed"): 1}
    assert {key: daemon.metric("guardian_repairs_total", action=key[0], result=key[1]) for key in counts} == counts
    assert daemon.metric("guardian_repairs_total", result="held") >= 1
    assert daemon.events("ngf").count("repair-started") == daemon.events("ngf").count("repair-done") == 3
    events = client.items(path("events", namespace))
    assert {"RepairDone", "RepairHeld", "RepairFailed"} <= {event["reason"] for event in events}
    memories = client.items(path("configmaps", daemon.report()["memory"]["store"].removeprefix("cluster:")))
    assert_secret(secret, daemon.log, daemon.trail(), daemon.hook.bodies, daemon.metrics(), events, memories)
    daemon.kill()
    for release in releases[1:5]:
        assert_upgrades_cleanly(helm, release)


def test_a_rule_waits_for_a_deleted_namespace_to_go_and_then_brings_it_back(
    any_helm: Helm, run: Callable[..., DaemonFixture], client: Client
) -> None:
    helm = any_helm
    helm.install("ngf")
    secret = password(helm)
    daemon = run(repairs=ENFORCE, rules=[rule(helm.namespace, "restore", ABSENCES, outsideNamespace=True)])
    daemon.wait_watching()

    client.delete(path("namespaces", name=helm.namespace))

    daemon.wait_repair("ngf", "done")
    assert_whole(helm)
    assert (password(helm), daemon.events("ngf").count("repair-started")) == (secret, 1)


def test_a_restore_that_is_killed_at_every_step_ends_whole_with_nothing_done_twice(
    any_helm: Helm, run: Callable[..., DaemonFixture], proxy: Proxy
) -> None:
    any_helm.install("ngf", values={"hooks": {"pre-install": "run"}})
    secret = password(any_helm)
    limits = ENFORCE | {"perRelease": "1/24h"}
    daemon = run(kubeconfig=proxy.kubeconfig(), repairs=limits, rules=[rule(any_helm.namespace, "restore", ABSENCES)])
    daemon.wait_delivered()
    daemon.kill()
    any_helm.uninstall("ngf")

    def writing(where: str, words: bytes = b"") -> Callable[[Request], bool]:
        def matches(request: Request) -> bool:
            is_write = request.method != "GET" and "dryRun" not in request.query
            return is_write and request.path.startswith(where) and words in request.body

        return matches

    creations = [writing(path(kind, any_helm.namespace, "ngf")) for kind in KINDS]
    creations.append(writing(path("secrets", any_helm.namespace), b"helm.sh/release.v1"))
    made: dict[str, str] = {}
    for position, step in enumerate([writing("/", b"repair-started"), *creations, writing("/", b"repair-done")]):
        with proxy.breaking("stall", step):
            daemon.start()
            wait_until(lambda step=step: any(map(step, proxy.requests)), what=f"step {position}")
            daemon.kill()
        before, made = made, uids(any_helm)
        assert before.items() <= made.items()
        assert len(made) + len(any_helm.records("ngf")) == max(position - 1, 0)

    daemon.start().wait_ready().wait_repair("ngf", "done")
    daemon.settle()
    assert (uids(any_helm), password(any_helm), history(any_helm), daemon.states()) == (made, secret, ["deployed"], [])
    assert [sum(map(step, proxy.requests)) for step in creations] == [
        2
    ] * 6  # the stalled one, and the one that counted
    assert [outcome["result"] for outcome in daemon.repairs("ngf")] == ["done"]
    assert_upgrades_cleanly(any_helm)
