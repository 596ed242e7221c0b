"""Makes a plan: reads the candidate, and gathers what each part finds."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from guardian.checks.drift.check import as_field
from guardian.checks.drift.compare import Mismatch
from guardian.commands.diff.compare import FieldDiff, ObjectDiff, changes, is_public
from guardian.commands.plan.arguments import OTHER_LOGIN, Arguments, parse
from guardian.commands.plan.candidate import CandidateReader
from guardian.commands.plan.harms import harms
from guardian.commands.plan.helm import Helm
from guardian.commands.plan.live import LiveReader
from guardian.commands.plan.losses import losses, read_effects
from guardian.commands.plan.model import Candidate, CannotTell, Result, Unknown, Verb, WouldFail
from guardian.commands.plan.obstacles import obstacles, rights_to_wait
from guardian.commands.plan.tries import try_requests
from guardian.core.errors import GuardianError
from guardian.core.fields import text
from guardian.core.ids import NAMESPACE_FORM, RELEASE_FORM, ReleaseId
from guardian.core.record import Driver
from guardian.helm.change import Revision
from guardian.helm.document import BadManifest, BadRecord
from guardian.helm.effects import Effects
from guardian.kube.api import Api
from guardian.kube.discovery import Discovery
from guardian.kube.errors import ApiError
from guardian.kube.login import log_in
from guardian.repair.helm import prompted_token

_DRIVERS: dict[str, Driver] = {
    **dict.fromkeys(("", "secret", "secrets"), "secret"),
    **dict.fromkeys(("configmap", "configmaps"), "configmap"),
}


@dataclass
class Plan:
    """What an operation would do. It holds no values."""

    verb: Verb
    release: ReleaseId = field(default=ReleaseId("", ""))
    revisions: tuple[int, ...] = ()  # the old and the new one, where there is one
    charts: tuple[str, ...] = ()
    changes: list[ObjectDiff] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)


def make_plan(verb: Verb, words: tuple[str, ...], progress: Callable[[str], None]) -> Plan:
    """What was found before something stopped the plan stays in it."""
    plan = Plan(verb)
    try:
        _fill(plan, parse(verb, words), progress)
    except WouldFail as failure:
        plan.results += [*failure.args, Unknown("Helm stops there, so nothing else could be tried.")]
    except CannotTell as reason:
        plan.results.append(Unknown(str(reason)))
    except (ApiError, BadRecord, BadManifest) as error:
        plan.results.append(Unknown(f"The plan is not complete: {error}."))
    return plan


def _fill(plan: Plan, arguments: Arguments, progress: Callable[[str], None]) -> None:
    helm, driver = Helm(arguments), _driver(arguments)
    plan.release = ReleaseId(helm.namespace(), arguments.release)
    if not (NAMESPACE_FORM.fullmatch(plan.release.namespace) and RELEASE_FORM.fullmatch(plan.release.name or "any")):
        raise GuardianError("the name of the release or of its namespace is not valid")
    with ThreadPoolExecutor(1) as background:
        login = log_in(arguments.value("kubeconfig"), arguments.value("kube-context", "HELM_KUBECONTEXT"))
        login.require_same_kubeconfig()
        helm.variables |= prompted_token(login)
        renders = arguments.verb in (Verb.INSTALL, Verb.UPGRADE)
        dry_run = background.submit(helm.dry_run) if renders else None
        if not renders:
            helm.check_flags()
        progress("the release and Helm's dry run")
        api = Api(login)
        reader = LiveReader(api, Discovery(api))
        candidate = CandidateReader(arguments, helm, reader, plan.release, driver).read(dry_run)
    revisions = [each for each in (candidate.current, candidate.target) if each]
    plan.verb, plan.release = candidate.verb, candidate.release
    plan.revisions = tuple(each.number for each in revisions)
    plan.charts = tuple(dict.fromkeys(filter(None, map(_chart, revisions))))
    plan.results += obstacles(candidate, reader.discovery)
    plan.results += rights_to_wait(candidate, api, reader.discovery)
    plan.results += try_requests(api, reader.discovery, candidate, lambda n, of: progress(f"dry runs, {n} of {of}"))
    progress("what the operation would delete or break")
    effects = read_effects(candidate, reader, orphans=arguments.value("cascade") == "orphan")
    plan.changes += _changes(candidate, effects)
    plan.results += losses(candidate, effects, reader)
    plan.results += harms(candidate, effects, reader)
    plan.results += reader.unknowns


def _driver(arguments: Arguments) -> Driver:
    """Returns where Helm keeps its records. Raises if the guardian would not see what Helm sees."""
    for flag, variable in OTHER_LOGIN.items():
        if arguments.value(flag, variable):
            raise CannotTell(f"The plan does not follow --{flag} or {variable}. Put it in a kubeconfig.")
    if (driver := _DRIVERS.get(os.getenv("HELM_DRIVER", ""))) is None:
        raise CannotTell("The plan reads records only from Secrets and ConfigMaps, and HELM_DRIVER names neither.")
    return driver


def _chart(revision: Revision) -> str:
    return " ".join(text(revision.record, "chart", "metadata", key) for key in ("name", "version")).strip()


def _changes(candidate: Candidate, effects: Effects) -> Iterator[ObjectDiff]:
    for obj, body in candidate.new.items():
        if obj not in candidate.old or not (obj in candidate.live or obj in candidate.unread):
            yield ObjectDiff(obj, "added")
        elif body != candidate.old[obj]:
            yield ObjectDiff(obj, "changed", tuple(map(_field, changes(candidate.old[obj], body))))
    for obj in candidate.old:
        if obj not in candidate.new and obj not in effects.spared:
            yield ObjectDiff(obj, "removed")


def _field(mismatch: Mismatch) -> FieldDiff:
    return FieldDiff(as_field(mismatch), (mismatch.wanted, mismatch.live) if is_public(mismatch) else None)
