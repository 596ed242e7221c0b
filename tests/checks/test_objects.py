import json
from collections.abc import Callable

from sandbox.client import Client, path
from sandbox.helm import Helm
from sandbox.waiting import wait_until
from tests.support.arrange import append_to_manifest, config_map, define_kind, read_record, store_record
from tests.support.command import Guardian, advice, paste_hint
from tests.support.rollouts import wait_for_rollouts


def test_a_deployment_deleted_by_hand_is_missing_until_the_hint_puts_it_back(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm.install("ngf")

    client.delete(path("deployments", helm.namespace, "ngf"))

    outcome = guardian.check()
    finding = outcome.only("ObjectMissing")
    assert outcome.releases["ngf"]["status"] == "deployed"
    assert finding["object"] == {"group": "apps", "kind": "Deployment", "namespace": helm.namespace, "name": "ngf"}
    assert (outcome.code, finding["severity"], finding["down"]) == (1, "critical", True)

    paste_hint(helm, guardian, finding)
    guardian.check().assert_quiet()


def test_an_object_is_followed_through_losing_its_label_being_held_and_being_made_again(
    any_helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm = any_helm
    helm.install("ngf")
    settings = path("configmaps", helm.namespace, "ngf")
    guardian.check().assert_quiet()

    client.patch(settings, {"metadata": {"labels": None, "finalizers": ["example.com/hold"]}})
    guardian.check().assert_quiet()

    deleted = client.delete(settings)["metadata"]["deletionTimestamp"]
    held = guardian.check().only("ObjectTerminating")
    assert (held["state"], held["since"]) == ("waiting", deleted)
    assert "example.com/hold" in held["message"]

    client.patch(settings, {"metadata": {"finalizers": None}})
    client.create(path("configmaps", helm.namespace), config_map("ngf"))
    recreated = guardian.check()
    assert (recreated.code, recreated.only("ObjectRecreated")["severity"]) == (0, "info")


def test_a_custom_object_is_found_through_discovery(any_helm: Helm, guardian: Guardian, client: Client) -> None:
    widget = define_kind(client, f"{any_helm.namespace}.example.com")
    any_helm.install("ngf", values={"extraObjects": [widget]})
    guardian.check().assert_quiet()

    client.delete(path("widgets", any_helm.namespace, "knob", api_version=widget["apiVersion"]))

    assert guardian.check().only("ObjectMissing")["object"]["kind"] == "Widget"


def test_a_pod_security_policy_is_a_removed_api_and_not_a_missing_object(helm: Helm, guardian: Guardian) -> None:
    helm.install("ngf")
    policy = {"apiVersion": "policy/v1beta1", "kind": "PodSecurityPolicy", "metadata": {"name": "restricted"}}

    append_to_manifest(helm, "ngf", 1, json.dumps(policy))

    finding = guardian.check().only("ApiRemoved")
    assert "policy/v1beta1" in finding["message"]
    assert "--action=map-apis" in advice(finding)


def test_a_job_that_removed_itself_is_not_missing(any_helm: Helm, guardian: Guardian, client: Client) -> None:
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.invalid/migrate:1"}]}
    spec = {"ttlSecondsAfterFinished": 0, "template": {"spec": pod}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}, "spec": spec}
    any_helm.install("ngf", values={"extraObjects": [job]})

    wait_until(lambda: not client.find(path("jobs", any_helm.namespace, "migrate")))

    guardian.check().assert_quiet()


def test_records_kept_apart_from_their_objects_are_healthy_and_hints_name_where_the_records_are(
    helm: Helm, guardian: Guardian, client: Client, new_namespace: Callable[[], str]
) -> None:
    storage = new_namespace()
    helm.install("ngf")
    wait_for_rollouts(client, helm.namespace)
    store_record(helm.within(storage), read_record(helm, "ngf", 1), 1, "deployed")
    client.delete(helm.record_path("ngf", 1))

    guardian.within(storage).check().assert_quiet()
    guardian.within(storage, helm.namespace).check().assert_quiet()
    everywhere = guardian.within().check("--state", "none").findings
    assert [finding for finding in everywhere if finding["namespace"] in (storage, helm.namespace)] == []

    client.delete(path("services", helm.namespace, "ngf"))
    finding = guardian.within(storage).check().only("ObjectMissing")
    assert (finding["namespace"], finding["object"]["namespace"]) == (storage, helm.namespace)
    assert storage in finding["hint"]


def test_uninstalling_the_old_owner_of_an_object_leaves_it_missing_from_the_new_one(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    values = {"extraObjects": [config_map("shared")]}
    helm.install("old", values=values)
    helm.install("new", "--take-ownership", values=values)

    helm.uninstall("old")

    assert not client.find(path("configmaps", helm.namespace, "shared"))
    finding = guardian.check().only("ObjectMissing")
    assert (finding["release"], finding["object"]["name"]) == ("new", "shared")
