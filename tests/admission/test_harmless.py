"""The webhook must never harm the cluster, or trust a request that lacks its token."""

import json
import ssl
from http.client import HTTPSConnection

from guardian.daemon.webhook import MAX_BODY
from sandbox.admission import address
from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.evidence import answered, denial_message, refusals, who


def test_helm_works_while_the_daemon_is_dead_and_no_one_is_named_for_it(any_helm, namespace, guard):
    any_helm.install("web")
    daemon = guard(protect=[{"namespace": namespace}])
    daemon.wait_delivered()
    daemon.kill()

    any_helm.install("shop")
    any_helm.upgrade("web")
    any_helm.uninstall("web")

    assert (any_helm.status("shop"), any_helm.records("web")) == ("deployed", [])
    assert daemon.start().wait_notified("firing ReleaseVanished web")["actor"] is None


def test_a_daemon_that_cannot_read_allows_and_needs_no_read_for_what_is_unprotected(
    any_helm, plane, client, namespace, proxy, guard
):
    any_helm.install("web", "--wait")
    any_helm.install("free", "--wait")
    daemon = guard(kubeconfig=proxy.kubeconfig(), protect=[{"namespace": namespace, "release": "web"}])
    daemon.settle()

    def reads():
        return [r for r in proxy.requests if r.method == "GET" and not r.watch and "/leases" not in r.path]

    # A dry run is judged like any request, and leaves nothing for a later reconcile to read.
    before, allowed = reads(), answered(daemon, "allowed")
    for kind in ("services", "deployments"):
        client.delete(f"{path(kind, namespace, 'free')}?dryRun=All")
    client.delete(f"{any_helm.record_path('free', 1)}?dryRun=All")
    assert answered(daemon, "allowed") >= allowed + 3
    assert reads() == before

    with proxy.breaking("stall", lambda request: request.method == "GET" and "/leases" not in request.path):
        plane.client_for("alice").delete(path("services", namespace, "free"))
        assert answered(daemon, "doubted") == 0
    assert who(daemon.wait_notified("firing ObjectMissing free")) == "alice"

    for fault, kind in ((500, "services"), (403, "serviceaccounts"), ("stall", "configmaps")):
        with proxy.breaking(fault, lambda request: not request.watch and request.path.endswith("/secrets")):
            client.delete(path(kind, namespace, "web"))
        assert not client.find(path(kind, namespace, "web"))
    assert answered(daemon, "refused") == 0
    assert denial_message(namespace, "web") in any_helm.run("uninstall", "web", check=False)


def test_a_wrong_token_or_a_bad_body_is_refused_and_leaves_no_entry(any_helm, plane, namespace, admission, guard):
    any_helm.install("web")
    daemon = guard(protect=[{"namespace": namespace}])
    service = plane.client.get(path("services", namespace, "web"))

    def review(user):
        request = {"uid": "1", "operation": "DELETE", "name": "web", "kind": {"group": "", "kind": "Service"}}
        return json.dumps({"request": request | {"userInfo": {"username": user}, "oldObject": service}}).encode()

    def post(token, body, **headers):
        connection = HTTPSConnection(address(daemon), context=ssl.create_default_context(cafile=plane.authority_file))
        try:
            connection.request("POST", f"/admit/{token}", body, headers)
            return connection.getresponse().status
        finally:
            connection.close()

    padded = review("padded") + b" " * MAX_BODY
    assert post("x" * len(admission.token), review("forged")) == 403
    assert post("%C3%A9", review("forged")) == 403
    assert post("", review("forged")) == 404
    assert post(admission.token, padded) == 413
    assert post(admission.token, iter([padded])) == 413  # in chunks, with no length given
    for body in (b"", b"[]", b"\xff", b"[" * 100_000, b'{"request": 1}'):
        assert post(admission.token, body) == 400
    assert post(admission.token, b'{"request": {"uid": "1", "oldObject": 1, "userInfo": []}}') == 200
    assert post(admission.token, review("genuine")) == 200

    wait_until(lambda: refusals(daemon))
    assert [who(entry) for entry in daemon.trail() if entry["actor"]] == ["genuine"]
    assert admission.token not in daemon.log
    assert "protects nothing" not in daemon.log


def test_protect_without_a_webhook_gives_a_warning(namespace, run):
    assert "protects nothing without the admission webhook" in run(protect=[{"namespace": namespace}]).log
