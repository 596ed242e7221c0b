"""Arranges each case, asks the plan and Helm's dry run, and then runs the real operation."""

import base64
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.forecast.case import INSTALL, ROLLBACK, Case
from sandbox.forecast.failures import install_policy
from sandbox.forecast.generate import generate
from sandbox.forecast.score import Outcome
from sandbox.forecast.site import RELEASE, Site
from sandbox.fork_server import ForkServer
from sandbox.helm import Helm
from sandbox.kubelet import Kubelet

_AT_ONCE = 6


def forecast(seed: int, numbers: Sequence[int]) -> list[Outcome]:
    """Runs these cases in a new cluster. Each plan has a user of its own, whose writes the API server logs."""
    writes = ["create", "update", "patch", "delete", "deletecollection"]
    rule = {"level": "Metadata", "verbs": writes, "users": [f"plan-{number}" for number in numbers]}
    audit = {"omitStages": ["RequestReceived"], "rules": [rule]}
    with (
        ControlPlane(audit_policy=audit, api_flags=["--enable-priority-and-fairness=false"]) as plane,
        Kubelet(plane.client),
        ForkServer() as forks,
        ThreadPoolExecutor(_AT_ONCE) as pool,
    ):
        install_policy(plane.client)
        outcomes = []
        for outcome in pool.map(lambda number: _run(plane, forks, generate(seed, number)), numbers):
            outcomes.append(outcome)
            if wrong := outcome.disagreements():
                print(f"operation {outcome.number}: {'; '.join(wrong)}", file=sys.stderr)
            if len(outcomes) % 50 == 0:
                print(f"operation {len(outcomes)} of {len(numbers)}", file=sys.stderr)
        sent = Counter(_logged_writes(plane.audit_log))
    return [
        replace(each, writes=sent[f"plan-{each.number}", False], dry_runs=sent[f"plan-{each.number}", True])
        for each in outcomes
    ]


def _logged_writes(log: Path) -> Iterator[tuple[str, bool]]:
    """Yields each write's user, and whether it was a dry run. A question about one's own rights is no write."""
    for event in map(json.loads, log.read_text().splitlines()):
        if not event["objectRef"]["resource"].startswith("selfsubject"):
            yield event["user"]["username"], "dryRun=All" in event["requestURI"]


def _run(plane: ControlPlane, forks: ForkServer, case: Case) -> Outcome:
    folder, site = plane.folder / case.namespace, Site(Helm(plane, case.installed_by, case.namespace))
    try:
        _arrange(case, site, folder)
        outcome = _compare(case, site, forks, folder)
    except Exception as error:
        error.add_note(f"in operation {case.number}: {case.operation} with {', '.join(case.changes)}")
        raise
    for definition in plane.client.items(definitions := path("customresourcedefinitions")):
        # Each CRD makes every later Helm command slower.
        if definition["spec"]["group"] == case.api_group and "deletionTimestamp" not in definition["metadata"]:
            plane.client.delete(f"{definitions}/{definition['metadata']['name']}")
    return outcome


def _arrange(case: Case, site: Site, folder: Path) -> None:
    current, target = case.current.write(folder / "current", "1.0.0"), case.target.write(folder / "target", "2.0.0")
    if case.needs_namespace or case.before or case.after:
        site.helm.plane.create_namespace(case.namespace)
    for step in case.before:
        step(site)
    if case.operation == ROLLBACK:
        site.helm.install(RELEASE, "--no-hooks", chart=target, values=case.earlier_values)
        for step in case.between:
            step(site)
        site.helm.upgrade(RELEASE, "--no-hooks", chart=current, values=case.earlier_values)
    elif case.operation != INSTALL:
        site.helm.install(RELEASE, "--no-hooks", chart=current, values=case.earlier_values)
    for step in case.after:
        step(site)
    site.settle()


def _compare(case: Case, site: Site, forks: ForkServer, folder: Path) -> Outcome:
    helm, values, home = replace(site.helm, major=case.major), folder / "values.json", folder / "home"
    values.write_text(json.dumps(case.values))
    home.mkdir()
    arguments = [*case.command, *_chart_and_values(case, folder), "--namespace", case.namespace, *sorted(case.flags)]

    def environment(role: str) -> dict[str, str]:
        """A new HOME has no cached discovery, which would hide an API that has just been withdrawn."""
        login = helm.plane.certificate_login(f"{role}-{case.number}", case.group)
        own = {"HOME": str(home), "TMPDIR": str(home), "KUBECONFIG": str(helm.plane.kubeconfig(login=login))}
        return helm.environment() | own | {"GUARDIAN_HELM": str(helm.program)}

    def run_helm(*flags: str) -> subprocess.CompletedProcess[str]:
        command = [str(helm.program), *arguments, *flags]
        stdin, env = values.read_text(), environment("helm")
        return subprocess.run(command, env=env, input=stdin, capture_output=True, text=True, timeout=180)

    before = site.data(case.current.objects)
    stdout, stderr = folder / "stdout", folder / "stderr"
    with forks.start(["plan", "-o", "json", *arguments], environment("plan"), stdout, stderr, stdin=values) as plan:
        plan.wait(180)
    left = b"".join(file.read_bytes() for file in [stdout, stderr, *home.rglob("*")] if file.is_file())
    dry_run = run_helm("--dry-run=server" if case.renders else "--dry-run")
    real = run_helm()
    site.settle()
    return Outcome(
        number=case.number,
        description=f"helm{case.major} {' '.join(arguments).replace(f'{folder}/', '')}"
        f" after helm{case.installed_by}, with {', '.join(case.changes)}",
        plan=json.loads(stdout.read_text() or "null") or {"verdict": "error", "risks": [], "unknown": [plan.output]},
        leaked=any(form in left for form in (case.password.encode(), base64.b64encode(case.password.encode())[:20])),
        dry_run_failed=dry_run.returncode != 0,
        failed=real.returncode != 0,
        error=real.stderr.strip(),
        lost=frozenset(before - site.data(case.current.objects)),
    )


def _chart_and_values(case: Case, folder: Path) -> list[str]:
    if not case.renders:
        return []
    sources = {
        "file": ["-f", str(folder / "values.json")],
        "stdin": ["-f", "-"],
        "set": [f"--set={key}={str(value).lower()}" for key, value in case.values.items()],
    }
    return [str(folder / "target"), *sources[case.values_from]]
