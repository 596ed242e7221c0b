from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sandbox.client import Client, path
from sandbox.helm import GATEWAY, Helm
from sandbox.waiting import wait_until
from tests.support.command import CommandResult, Guardian

ODDITIES = Path(__file__).parents[1] / "data" / "oddities"
HOOKS = {"hooks": {"pre-install": "run", "pre-upgrade": "run", "pre-rollback": "run"}}


def test_healthy_work_raises_nothing_after_it_or_in_checks_looping_during_it(helm: Helm, guardian: Guardian) -> None:
    def fail_an_atomic_install() -> None:
        flags = helm.atomic, "--timeout=1s", "--disable-openapi-validation"
        helm.run("install", "doomed", GATEWAY, *flags, values={"holdPods": True}, check=False)
        assert helm.records("doomed") == []

    steps = (
        lambda: helm.install("ngf", values={**HOOKS, "extraConfigMap": True}),
        lambda: helm.upgrade("ngf", values={**HOOKS, "extraConfigMap": True, "replicas": 2}),
        lambda: helm.upgrade("ngf", values={"extraConfigMap": False}),
        lambda: helm.run("rollback", "ngf", "2"),
        lambda: helm.upgrade("ngf", "--history-max=2", values={"extraConfigMap": False}),
        fail_an_atomic_install,
    )
    during: list[CommandResult] = []
    with ThreadPoolExecutor(1) as pool:
        for step in steps:
            work = pool.submit(step)
            while not work.done():
                during.append(guardian.without_waiting().check())
            work.result()
            guardian.check().assert_quiet()

    assert len(helm.records("ngf")) == 2
    # Pods are starting during the work. The check after each step hides nothing.
    findings = [finding for outcome in during for finding in outcome.without_waiting_workloads().findings]
    seen = {(finding["check"], finding["state"]) for finding in findings}
    assert ("ReleasePending", "waiting") in seen
    assert seen <= {("ReleasePending", "waiting"), ("ReleaseUninstalling", "waiting")}
    assert [outcome.stdout for outcome in during if outcome.code] == []


def test_all_63_oddities_are_read_as_helm_reads_them(helm: Helm, guardian: Guardian, client: Client) -> None:
    namespace = helm.namespace
    rows = [line.split("\t") for line in (ODDITIES / "expected-objects.txt").read_text().splitlines()[1:]]
    expected = {(kind, name.replace("NS", namespace)) for _, kind, _, name in rows}
    helm.install("odd", chart=ODDITIES)
    # Its autoscaler would do this 15 seconds from now, which could be in the middle of a check.
    client.patch(path("deployments", namespace, "autoscaled") + "/scale", {"spec": {"replicas": 2}})
    wait_until(lambda: not client.find(path("secrets", namespace, "token-orphan")))
    wait_until(lambda: not client.find(path("jobs", namespace, "job-ttl")))

    untouched = guardian.check()
    assert (untouched.code, untouched.releases["odd"]["objects"], len(expected)) == (0, 63, 63), untouched.stdout
    assert {finding["object"]["name"] for finding in untouched.findings} <= {"token-orphan"}

    # While it aggregates, its controller can apply this role again just after a deletion.
    client.patch(path("clusterroles", name=f"{namespace}-odd-aggregate"), {"aggregationRule": None})
    client.delete(path("configmaps", f"{namespace}-side", "elsewhere"))
    found = [(finding["check"], finding["object"]["namespace"]) for finding in guardian.check().findings]
    assert found == [("ObjectMissing", f"{namespace}-side"), ("ObjectDrifted", "")]

    # Only an object that was read under its right identity can be missed under it.
    record = helm.records("odd")[0]
    helm.uninstall("odd", "--no-hooks")
    for kept in ("keep", "keep-capital", "policy-other"):
        client.delete(path("configmaps", namespace, kept))
    del record["metadata"]["resourceVersion"]
    client.create(path("secrets", namespace), record)

    reported = {
        (finding["object"]["kind"], finding["object"]["name"])
        for finding in guardian.check("--state", "none").findings
        if finding["object"]
    }
    gone_with_its_namespace = ("ConfigMap", "elsewhere")
    assert reported == expected - {("Job", "job-ttl"), ("Secret", "token-orphan"), gone_with_its_namespace}


def test_the_oddities_that_only_one_helm_installs_raise_nothing(helm: Helm, guardian: Guardian) -> None:
    helm.install("odd", f"--set=helm{helm.major}Only=true", chart=ODDITIES)

    outcome = guardian.check()

    assert (outcome.code, outcome.releases["odd"]["objects"]) == (0, 65 if helm.major == 3 else 64), outcome.stdout
    assert {finding["object"]["name"] for finding in outcome.findings} <= {"token-orphan"}
