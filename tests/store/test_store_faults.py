"""Trouble with one document, or with one request to the store, stays small."""

import secrets
from contextlib import closing
from dataclasses import replace
from unittest.mock import patch

import pytest

from guardian.core.ids import ObjectId
from guardian.core.view import Unseen
from guardian.kube.api import Api
from guardian.kube.clock import LocalClock
from guardian.kube.login import log_in
from guardian.store.base import Stored
from guardian.store.cache import MemoryCache
from guardian.store.choose import Use, open_store
from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.rig import Rig
from tests.support.scenario import APP, CONFIG, DECLARED, RELEASE, view


def test_a_silence_whose_first_read_failed_is_read_again(any_helm, home, laptop, proxy, run):
    any_helm.install("web")
    daemon = run(kubeconfig=proxy.kubeconfig())
    daemon.settle()

    def reads_memory(request):
        return request.method == "GET" and request.path == path("configmaps", home) and not request.watch

    with proxy.breaking(500, reads_memory):
        proxy.requests.clear()
        laptop.run("silence", "web")
        wait_until(lambda: any(map(reads_memory, proxy.requests)))
    daemon.wait_logged("web", "silenced")


def test_a_quota_that_refuses_one_document_costs_no_other_release_its_memory(any_helm, client, home, namespace, run):
    any_helm.install("web")
    daemon = run()
    daemon.settle()
    hard = {"configmaps": str(len(client.items(path("configmaps", home))))}
    client.create(path("resourcequotas", home), {"metadata": {"name": "full"}, "spec": {"hard": hard}})
    wait_until(lambda: client.get(path("resourcequotas", home, "full"))["status"].get("used") == hard)

    any_helm.install("refused")
    wait_until(lambda: "a quota is used up" in daemon.log)
    client.delete(path("services", namespace, "web"))
    daemon.wait_notified("firing ObjectMissing web")
    wait_until(lambda: not daemon.metric("guardian_notifications_pending"))
    wait_until(lambda: daemon.metric("guardian_store_unsaved") == 1)

    daemon.restart()
    any_helm.upgrade("web")
    daemon.wait_notified("resolved ObjectMissing web")
    client.delete(path("resourcequotas", home, "full"))
    daemon.settle()
    assert daemon.notified() == ["firing ObjectMissing web", "resolved ObjectMissing web"]
    assert client.items(path("configmaps", home), "helm-guardian/release=refused")


def test_a_write_that_lands_but_times_out_is_told_and_logged_once(
    any_helm, client, home, namespace, laptop, proxy, run
):
    any_helm.install("web")
    daemon = run(kubeconfig=proxy.kubeconfig())
    daemon.settle()

    with proxy.breaking("lost", lambda request: request.method == "PUT" and f"{home}/configmaps" in request.path):
        client.delete(path("services", namespace, "web"))
        daemon.wait_notified("firing ObjectMissing web")
    daemon.settle()

    assert daemon.notified() == ["firing ObjectMissing web"]
    assert daemon.events("web") == [entry["event"] for entry in laptop.history("web")] == ["installed", "firing"]


def test_the_memory_of_a_release_that_has_lost_15000_objects_fits_into_a_config_map(plane, state):
    objects = {ObjectId("", "ConfigMap", "edge", secrets.token_hex(30)): DECLARED[CONFIG] for _ in range(15_000)}
    objects[APP] = DECLARED[APP]
    rig, absent = Rig(), dict.fromkeys(objects, Unseen.ABSENT)
    rig.see(RELEASE, view("deployed", declared=objects, last_deployed_declared=objects, objects=absent))
    store = open_store(state, lambda: Api(log_in(str(plane.kubeconfig()), None)), Use.RUN)

    store.write(Stored(rig.cache.get(RELEASE)))

    saved = store.read(RELEASE).memory
    assert 1000 < len(saved.findings) < len(objects)
    assert (saved.observed.objects[0].id, saved.finding("ObjectMissing", APP).down) == (APP, True)
    assert {notice.finding.key for notice in saved.delivery.announced} == {finding.key for finding in saved.findings}
    assert saved.lifecycle.seen_deployed


@pytest.mark.parametrize("in_cluster", [True, False])
def test_asking_for_changes_reads_a_document_only_after_someone_else_has_written(plane, state, tmp_path, in_cluster):
    where = state if in_cluster else str(tmp_path / "state.db")
    api = Api(log_in(str(plane.kubeconfig()), None))
    with (
        closing(open_store(where, lambda: api, Use.RUN)) as store,
        patch.object(store, "read", wraps=store.read) as read,
    ):
        ours = MemoryCache(store, LocalClock())
        ours.persist(RELEASE, lambda memory: replace(memory, verdict_id=1))
        ours.refresh_if_changed(RELEASE)
        assert read.call_count == 0

        theirs = MemoryCache(store, LocalClock())
        theirs.persist(RELEASE, lambda memory: replace(memory, verdict_id=2))
        ours.refresh_if_changed(RELEASE)
        assert ours.get(RELEASE).verdict_id == 2

        theirs.persist(RELEASE, lambda memory: None)
        ours.refresh_if_changed(RELEASE)
        assert RELEASE not in ours
