"""Protection while the guardian's own replicas come and go."""

import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain

from sandbox.admission import address
from sandbox.balancer import Balancer
from sandbox.client import Refused, path
from sandbox.helm import kubectl
from sandbox.waiting import wait_until
from tests.support.arrange import config_map
from tests.support.evidence import denial_message, named
from tests.support.incidents import assert_whole, untouched


def service_for(*daemons):
    return Balancer({daemon: int(address(daemon).split(":")[1]) for daemon in daemons})


def failed_open(plane):
    """Returns how many requests the API server has let through because it got no answer from a guardian."""
    counts = r"(?m)^apiserver_admission_webhook_fail_open_count\{.*helm-guardian.*\} (\d+)"
    return sum(map(int, re.findall(counts, kubectl(plane, "get", "--raw=/metrics"))))


def token_secret(account):
    """Only as part of a refused uninstall is the deletion of such a Secret refused."""
    metadata = config_map("token", annotations={"kubernetes.io/service-account.name": account})
    return metadata | {"kind": "Secret", "type": "kubernetes.io/service-account-token"}


@contextmanager
def repeating(*attempts):
    """Makes each attempt again and again, in a thread of its own. Yields a list of outputs for each."""
    outputs, done = [[] for _ in attempts], threading.Event()

    def loop(attempt, own):
        while not done.is_set():
            own.append(attempt())

    with ThreadPoolExecutor(len(attempts)) as pool:
        loops = pool.map(loop, attempts, outputs)
        try:
            yield outputs
        finally:
            done.set()
        list(loops)


def answer(request, *arguments):
    try:
        return f"allowed: {request(*arguments)}"
    except Refused as error:
        return str(error)


def test_no_uninstall_gets_through_while_each_replica_is_restarted_in_turn(
    any_helm, plane, client, namespace, admission, guard
):
    any_helm.install("web")
    daemons = [guard(served=False, protect=[{"namespace": namespace}]) for _ in range(2)]
    helms = replace(any_helm, major=3, user="alice"), replace(any_helm, major=4, user="bob")
    uninstalls = [partial(helm.run, "uninstall", "web", check=False) for helm in helms]
    # Helm spends most of its time starting. These deletions keep a request under way at every moment.
    deletion = partial(answer, client.delete, f"{path('services', namespace, 'web')}?dryRun=All")

    with service_for(*daemons) as service:
        wait_until(lambda: service.endpoints == daemons)
        admission.connect(*daemons, through=service.address)
        before = failed_open(plane)
        with untouched(client, namespace), repeating(*uninstalls, deletion, deletion) as outputs:
            wait_until(lambda: all(outputs))
            for daemon in daemons:
                assert daemon.terminate() == 0
                wait_until(lambda daemon=daemon: daemon not in service.endpoints)
                daemon.start()
                wait_until(lambda: service.endpoints == daemons)

    print("Refused:", *map(len, outputs))
    assert failed_open(plane) == before
    assert [output for output in chain(*outputs) if denial_message(namespace, "web") not in output] == []
    assert_whole(any_helm, "web")


def test_a_stopping_replica_hands_the_lease_over_and_still_refuses_and_saves_who_asked(
    any_helm, plane, client, namespace, home, laptop, guard
):
    any_helm.install("web")
    daemon = guard(protect=[{"namespace": namespace}])

    daemon.process.signal(signal.SIGTERM)
    wait_until(lambda: not client.get(path("leases", home, "guardian"))["spec"].get("holderIdentity"))
    assert (daemon.get("/readyz").status, daemon.get("/healthz").status) == (503, 200)
    output = answer(plane.client_for("alice").delete, path("services", namespace, "web"))

    assert denial_message(namespace, "web") in output
    assert daemon.process.wait() == 0
    assert named(laptop.history("web"), "refused") == ["refused alice"]


def test_a_standby_stays_ready_when_it_takes_the_lead(proxy, run):
    leader, standby = run(), run(kubeconfig=proxy.kubeconfig())

    with proxy.breaking(500, lambda request: "/secrets" in request.path):  # so that its first scan cannot end
        leader.terminate()
        wait_until(lambda: standby.leads)
        assert standby.get("/readyz").status == 200


def test_a_replica_refuses_the_rest_of_an_uninstall_that_another_replica_refused(
    any_helm, client, namespace, proxy, admission, guard
):
    any_helm.install("web", values={"extraObjects": [token_secret("web")]})
    protect = [{"namespace": namespace}]
    first = guard(served=False, protect=protect)
    with proxy.breaking("stall", lambda request: request.watch):  # so that no watch tells the second replica in time
        second = guard(served=False, kubeconfig=proxy.kubeconfig(), protect=protect)
        admission.connect(second, records_to=first)
        # These are the first two requests of an uninstall.
        leaving = {"metadata": {"labels": {"status": "uninstalling"}}}
        assert denial_message(namespace, "web") in answer(client.patch, any_helm.record_path("web", 1), leaving)
        assert denial_message(namespace, "web") in answer(client.delete, path("secrets", namespace, "token"))
