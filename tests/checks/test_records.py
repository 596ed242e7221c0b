import base64
import gzip
import random
from dataclasses import replace

from sandbox.client import Client, path
from sandbox.helm import GATEWAY, Helm
from tests.support.arrange import (
    append_to_manifest,
    config_map,
    edit_record,
    overwrite_record,
    packed_record,
    read_record,
    store_record,
)
from tests.support.command import Guardian


def test_the_highest_revision_decides_as_a_number(any_helm: Helm, guardian: Guardian) -> None:
    helm = any_helm
    helm.install("ngf")
    body = read_record(helm, "ngf", 1)

    for revision, status in ((2, "deployed"), (9, "pending-upgrade"), (10, "deployed")):
        store_record(helm, body, revision, status)

    outcome = guardian.check()
    outcome.assert_quiet()
    assert outcome.releases["ngf"]["revision"] == 10
    store_record(helm, body, 100, "failed")
    assert guardian.check().only("ReleaseFailed")["revision"] == 100


def test_a_record_that_is_truncated_or_inflates_without_end_does_not_hide_other_releases(
    any_helm: Helm, guardian: Guardian, client: Client
) -> None:
    any_helm.install("broken")
    replace(any_helm, driver="configmap").install("other")
    client.delete(path("services", any_helm.namespace, "other"))
    packed = packed_record(any_helm, "broken", 1)

    for damaged, reason in ((packed[: len(packed) // 2], "cut short"), (gzip.compress(bytes(65 << 20), 1), "64 MiB")):
        overwrite_record(any_helm, "broken", 1, damaged)
        found = {finding["check"]: finding for finding in guardian.check().findings}
        assert {check: finding["release"] for check, finding in found.items()} == {
            "ObjectMissing": "other",
            "RecordUnreadable": "broken",
        }
        assert reason in found["RecordUnreadable"]["message"]

    lenient = guardian.check("broken", "--fail-on=critical")
    assert (lenient.code, lenient.json["complete"], guardian.run("list").code) == (2, False, 2)
    guardian.with_rules(rules=[{"check": "RecordUnreadable", "ignore": True}]).check("broken").assert_quiet()

    overwrite_record(any_helm, "broken", 1, packed)
    guardian.check("broken").assert_quiet()


def test_a_record_close_to_the_size_limit_is_a_note(any_helm: Helm, guardian: Guardian) -> None:
    any_helm.install("ngf")
    ballast = base64.b64encode(random.Random(0).randbytes(730_000)).decode()

    edit_record(any_helm, "ngf", 1, lambda body: body.update(config={"ballast": ballast}))

    outcome = guardian.check()
    assert (outcome.code, outcome.only("RecordNearLimit")["severity"]) == (0, "info")
    assert guardian.check("--fail-on", "info").code == 1


def test_a_password_in_values_and_manifest_reaches_no_output_and_no_state_file(
    any_helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm = any_helm
    password, said = "correct!horse!battery", []

    def check_now(expected: set[str]) -> None:
        assert set(guardian.check().checks) == expected
        for arguments in (("check",), ("check", "-o", "yaml"), ("history",), ("history", "-o", "json")):
            outcome = guardian.run(*arguments)
            said.append((outcome.stdout + outcome.stderr).encode())
        files = [file for file in guardian.home.rglob("*") if file.is_file()]
        assert files
        said.extend(file.read_bytes() for file in files)

    plain = {**config_map("plain", annotations={"note": password}), "data": {"password": password}}
    helm.install("ngf", values={"password": password, "extraObjects": [plain]})
    client.delete(path("secrets", helm.namespace, "ngf"))
    check_now({"ObjectMissing"})

    invalid = config_map("invalid", labels={"quoted-by-the-error": password})
    helm.run("upgrade", "ngf", GATEWAY, values={"password": password, "extraObjects": [plain, invalid]}, check=False)
    assert password in read_record(helm, "ngf", 2)["info"]["description"]
    check_now({"ReleaseFailed"})

    packed = packed_record(helm, "ngf", 2)
    append_to_manifest(helm, "ngf", 2, f"data: {{password: *{password} [")
    check_now({"RecordUnreadable", "ReleaseFailed"})

    overwrite_record(helm, "ngf", 2, packed)
    helm.uninstall("ngf")
    check_now({"ReleaseVanished"})

    for form in (password.encode(), base64.b64encode(password.encode())):
        assert [text for text in said if form in text] == []
