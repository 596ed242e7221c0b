"""Healthy pods that traffic cannot reach, and what a release leaves pointing at its Service."""

import base64

from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.arrange import dead_api
from tests.support.dependencies import found, only, workload

WEBHOOKS = "validatingwebhookconfigurations"


def service(name, selector):
    spec = {"selector": {"app": selector}, "ports": [{"port": 443}]} if selector else {"ports": [{"port": 443}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def webhook(namespace, suffix, ca_bundle="", policy="Fail"):
    """It has no rules, so the API server never calls it."""
    client_config = {
        "service": {"namespace": namespace, "name": "hook"},
        **({"caBundle": ca_bundle} if ca_bundle else {}),
    }
    hook = {"name": "check.example.com", "clientConfig": client_config, "failurePolicy": policy}
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": f"{namespace}-{suffix}"},
        "webhooks": [hook | {"sideEffects": "None", "admissionReviewVersions": ["v1"]}],
    }


def test_a_service_that_has_stopped_matching_is_found_and_one_that_never_did_is_not(
    any_helm, guardian, client, namespace
):
    helm = any_helm
    web, foreign = workload("Deployment", "web"), service("for-an-operator", "made-later")
    helm.install("app", values=only(web, foreign, service("web", "web")))
    guardian.check().assert_quiet()

    helm.upgrade("app", values=only(web, foreign, service("web", "wbe")))
    finding = guardian.check().only("BackendMissing")
    assert (finding["object"]["name"], finding["cause"], finding["state"]) == ("web", "selector", "waiting")

    client.create(path("deployments", namespace), workload("Deployment", "wbe"))  # as in a blue-green switch
    guardian.check().assert_quiet()


def test_the_daemon_sees_an_edited_selector_by_its_watch(any_helm, client, namespace, run):
    any_helm.install("app", "--wait")
    daemon = run(rules=[{"check": "BackendMissing", "for": "0s"}])
    daemon.settle()
    client.patch(path("services", namespace, "app"), {"spec": {"selector": {"app": "other"}}})
    daemon.wait_notified("firing BackendMissing app")
    client.patch(path("services", namespace, "app"), {"spec": {"selector": {"app": "app"}}})
    daemon.wait_notified("resolved BackendMissing app")


def test_a_fail_closed_webhook_needs_endpoints_and_its_bundle_and_outlives_its_release(
    any_helm, guardian, client, plane, namespace
):
    bundle = base64.b64encode(plane.authority_file.read_bytes()).decode()
    hooks = webhook(namespace, "whole", bundle), webhook(namespace, "bare"), webhook(namespace, "open", policy="Ignore")
    any_helm.install("app", values={"extraObjects": [service("hook", None), *hooks]})
    whole, bare = ((f"{namespace}-{suffix}") for suffix in ("whole", "bare"))
    assert found(guardian.check()) == {("BackendMissing", name, "webhook") for name in (whole, bare)}

    metadata = {"name": "hook", "labels": {"kubernetes.io/service-name": "hook"}}
    endpoints = {"metadata": metadata, "addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.1"]}]}
    client.create(path("endpointslices", namespace, api_version="discovery.k8s.io/v1"), endpoints)
    assert "has no CA bundle" in guardian.check().only("BackendMissing")["message"]

    client.create(path(WEBHOOKS), webhook(namespace, "left"))
    any_helm.uninstall("app")
    assert (
        f"backend of ValidatingWebhookConfiguration {namespace}-left,"
        in guardian.check().only("ReleaseVanished")["message"]
    )
    assert guardian.run("forget", "app").code == 0
    assert found(guardian.check()) == {("BackendMissing", f"{namespace}-left", "webhook")}
    client.delete(path(WEBHOOKS, name=f"{namespace}-left"))
    guardian.check().assert_quiet()


def test_an_api_service_that_is_not_available_is_found_while_the_pods_are_ready(any_helm, guardian, client, namespace):
    def api_service(group, **spec):
        spec |= {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100}
        return {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": f"v1.{group}"},
            "spec": spec,
        }

    down = api_service(f"{namespace}.example.com", service={"namespace": namespace, "name": "absent"})
    any_helm.install("app", values={"extraObjects": [down, api_service(f"local-{namespace}.example.com")]})
    try:
        wait_until(lambda: found(guardian.check()) == {("BackendMissing", down["metadata"]["name"], "api-service")})
    finally:
        any_helm.uninstall("app")  # No namespace can terminate while it is there.


def test_a_namespace_that_cannot_finish_terminating_names_its_blocker(any_helm, guardian, client, namespace):
    any_helm.install("app", values=only())
    guardian.check().assert_quiet()
    with dead_api(client, f"{namespace}.example.com"):
        client.delete(path("namespaces", name=namespace))
        blocker = f"the API {namespace}.example.com/v1beta1 does not answer"
        wait_until(lambda: blocker in guardian.check().only("ReleaseVanished")["message"])
