import re
from dataclasses import replace

import pytest

from sandbox.client import Client, path
from sandbox.helm import Helm
from tests.support.command import Guardian


@pytest.mark.parametrize("driver", ["secret", "configmap"])
def test_a_clean_uninstall_between_two_checks_is_found_and_stays_until_forgotten(
    helm: Helm, guardian: Guardian, driver: str
) -> None:
    helm = replace(helm, driver=driver)
    helm.install("ngf")
    healthy = guardian.check()
    healthy.assert_quiet()
    assert healthy.releases["ngf"]["objects"] == 5

    helm.uninstall("ngf")

    gone = guardian.check()
    finding = gone.only("ReleaseVanished")
    assert (gone.code, finding["severity"], finding["state"], finding["object"]) == (1, "critical", "firing", None)
    assert (finding["cause"], finding["down"]) == ("unknown", True)
    assert guardian.check().only("ReleaseVanished")["since"] == finding["since"]
    guardian.check("--state", "none").assert_quiet()

    assert guardian.run("forget", "ngf").code == 0
    guardian.check().assert_quiet()
    assert "ReleaseVanished" in [entry["check"] for entry in guardian.history("ngf")]


def test_an_uninstall_that_keeps_history_has_vanished_until_the_release_is_back(helm: Helm, guardian: Guardian) -> None:
    helm.install("ngf")
    guardian.check().assert_quiet()

    helm.uninstall("ngf", "--keep-history")

    assert guardian.check().only("ReleaseVanished")["cause"] == "uninstalled"
    helm.run("rollback", "ngf", "1")
    assert set(guardian.check().checks) <= {"ReleaseReinstalled"}


def test_a_deleted_namespace_takes_its_release_with_it(any_helm: Helm, guardian: Guardian, client: Client) -> None:
    any_helm.install("ngf")
    guardian.check().assert_quiet()

    client.delete(path("namespaces", name=any_helm.namespace))

    assert guardian.check().only("ReleaseVanished")["cause"] == "namespace-deleted"


def test_a_release_reinstalled_again_and_again_is_one_finding_with_the_count(
    any_helm: Helm, guardian: Guardian
) -> None:
    helm = any_helm
    helm.install("ngf")
    guardian.check().assert_quiet()

    for seen_while_gone in (False, True, False):
        helm.uninstall("ngf")
        if seen_while_gone:
            assert "ReleaseVanished" in guardian.check().checks
        helm.install("ngf")
        finding = guardian.check().only("ReleaseReinstalled")

    assert re.search(r"\b3 times", finding["message"])


def test_records_deleted_by_hand_leave_an_orphan_until_its_workload_goes_too(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm.install("ngf")
    guardian.check().assert_quiet()

    client.delete(helm.record_path("ngf", 1))

    finding = guardian.check().only("ReleaseOrphaned")
    assert (finding["severity"], finding["release"]) == ("warning", "ngf")
    guardian.check("--state", "none").only("ReleaseOrphaned")

    client.delete(path("deployments", helm.namespace, "ngf"))
    guardian.check().only("ReleaseVanished")


def test_an_expected_release_is_missed_with_no_memory_whatever_is_ignored(any_helm: Helm, guardian: Guardian) -> None:
    expecting = guardian.with_rules(
        expect=[{"namespace": any_helm.namespace, "release": "ngf"}],
        rules=[{"name": "previews", "check": "ReleaseVanished", "ignore": True}],
    )
    assert "expect" in (first := guardian.run("check", "--state", "none")).stdout + first.stderr
    assert expecting.check("--state", "none").only("ReleaseVanished")["cause"] == "never-seen"

    any_helm.install("ngf")
    any_helm.install("preview")
    expecting.check().assert_quiet()
    any_helm.uninstall("preview")
    expecting.check().assert_quiet()
