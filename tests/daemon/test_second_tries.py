"""Work that failed briefly is retried, although no event follows and the next scan is an hour away."""

import signal

from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.incidents import ABSENCES, ENFORCE, assert_whole, rule


def test_a_repair_whose_look_failed(any_helm, client, namespace, proxy, run):
    any_helm.install("ngf")
    rules = [rule(namespace, "restore", ABSENCES, after="3s")]
    daemon = run(kubeconfig=proxy.kubeconfig(), repairs=ENFORCE, rules=rules)
    daemon.settle()
    client.delete(path("services", namespace, "ngf"))
    daemon.wait_notified("firing ObjectMissing ngf")

    with proxy.breaking(500, lambda request: not request.watch and f"/{namespace}/" in request.path):
        daemon.wait_repair("ngf", "held")

    daemon.wait_repair("ngf", "done")
    assert_whole(any_helm)


def test_a_repair_whose_intent_could_not_be_saved(any_helm, client, namespace, proxy, run):
    any_helm.install("ngf")
    rules = [rule(namespace, "restore", ABSENCES, after="3s")]
    daemon = run(kubeconfig=proxy.kubeconfig(), repairs=ENFORCE, rules=rules)
    daemon.settle()

    with proxy.breaking(500, lambda request: b"repair-started" in request.body):
        client.delete(path("services", namespace, "ngf"))
        wait_until(lambda: f"repairing {namespace}/ngf" in daemon.log)

    daemon.wait_repair("ngf", "done")
    assert_whole(any_helm)


def test_a_backup_that_could_not_be_saved(any_helm, client, home, namespace, proxy, run):
    any_helm.install("ngf")
    daemon = run(kubeconfig=proxy.kubeconfig(), backup=[])
    daemon.settle()

    with proxy.breaking(500, lambda request: request.method != "GET" and f"{home}/secrets" in request.path):
        daemon.write_rules({"backup": [{"namespace": namespace}]})
        wait_until(lambda: "keeping backups" in daemon.log)

    wait_until(lambda: client.items(path("secrets", home)), 30, "the backup")


def test_a_scan_that_could_not_read_one_kind(any_helm, client, namespace, proxy, run):
    any_helm.install("ngf")
    daemon = run(kubeconfig=proxy.kubeconfig())
    daemon.settle()

    with proxy.breaking("stall", lambda request: request.watch and "services" in request.path):
        client.delete(path("services", namespace, "ngf"))
        with proxy.breaking(500, lambda request: "services" in request.path):
            daemon.process.signal(signal.SIGHUP)
            wait_until(lambda: daemon.metric("guardian_scans_total", result="incomplete"))
        daemon.wait_notified("firing ObjectMissing ngf", timeout=30)


def test_a_timer_that_ran_out_while_its_look_was_being_saved(any_helm, client, namespace, proxy, run):
    any_helm.install("ngf")
    daemon = run(kubeconfig=proxy.kubeconfig(), rules=[{"check": "ObjectMissing", "for": "3s"}])
    daemon.settle()

    with proxy.breaking("stall", lambda request: request.method == "PUT" and b"ObjectMissing" in request.body):
        client.delete(path("services", namespace, "ngf"))
        wait_until(lambda: daemon.metric("guardian_store_unsaved"))

    daemon.wait_notified("firing ObjectMissing ngf", timeout=30)


def test_a_restore_whose_last_look_failed_is_no_reinstall(any_helm, namespace, proxy, run):
    any_helm.install("ngf")
    daemon = run(kubeconfig=proxy.kubeconfig(), repairs=ENFORCE, rules=[rule(namespace, "restore", ABSENCES)])
    daemon.settle()
    secrets, created = path("secrets", namespace), []

    def reads_records_afterwards(request):
        if (request.method, request.path) == ("POST", secrets):
            created.append(request)
        return bool(created) and not request.watch and "owner=helm" in request.query.get("labelSelector", "")

    with proxy.breaking(500, reads_records_afterwards):
        any_helm.uninstall("ngf")
        daemon.wait_repair("ngf", "done")

    daemon.wait_notified("resolved ReleaseVanished ngf")
    daemon.settle()
    assert [headline for headline in daemon.notified() if headline.startswith("firing")] == [
        "firing ReleaseVanished ngf"
    ]
    assert_whole(any_helm)
