"""Makes a case from a seed and a number, and from nothing else."""

from random import Random

from sandbox.forecast import objects as o
from sandbox.forecast.case import INSTALL, ROLLBACK, UNINSTALL, UPGRADE, Case
from sandbox.forecast.failures import FAILURES
from sandbox.forecast.losses import LOSSES
from sandbox.forecast.site import RELEASE

CHANGES = [*LOSSES, *FAILURES]
# The cases go through these in turn for their first change. A harm comes twice, once for each Helm.
_LEADS = [
    (change, harm, major) for change in CHANGES for harm, major in [(True, 3), (True, 4), (False, None)] * change.weight
]


def generate(seed: int, number: int) -> Case:
    """Returns a case with one change that is meant to do harm or not, and up to three more that mostly are not."""
    random = Random(f"{seed} case {number}")
    lap, position = divmod(number - 1, len(_LEADS))
    lead, harm, major = Random(f"{seed} lap {lap}").sample(_LEADS, len(_LEADS))[position]
    operation, major = random.choice(lead.operations), major or random.choice([3, 4])
    installed_by = 3 if random.random() < 0.2 else major
    command = [operation, RELEASE, "1"] if operation == ROLLBACK else [operation, RELEASE]
    case = Case(number, random, operation, major, installed_by, f"hush{random.getrandbits(48):012x}", command)
    case.earlier_values["password"] = case.values["password"] = case.password
    _add_routine_changes(case)
    _add_flags(case)
    others = [change for change in CHANGES if operation in change.operations and change is not lead]
    chosen = {change: random.random() < 0.1 for change in random.sample(others, random.randint(1, 3))} | {lead: harm}
    for change in sorted(chosen, key=CHANGES.index):
        change.make(case, chosen[change])
        case.changes.append(change.make.__name__ + ("" if chosen[change] else " (twin)"))
    return case


def _add_routine_changes(case: Case) -> None:
    scaler = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "idle"}, "maxReplicas": 2}
    routine = [
        (o.config_map("settings"), o.config_map("settings", o.PASSWORD)),
        (o.deployment("web"), o.deployment("web", env=[{"name": "KEY", "value": o.PASSWORD}])),
        (o.service("front"), o.service("front", 8080)),
        (o.config_map("retired"), None),
        (None, o.config_map("added")),
        (o.secret("session", "{{ randAlphaNum 16 }}"),) * 2,
        tuple(o.resource(f"autoscaling/{v}", "HorizontalPodAutoscaler", "idle", spec=scaler) for v in ("v1", "v2")),
    ]
    case.change(o.secret("login"), o.secret("login"))
    for current, target in case.random.sample(routine, 2):
        case.change(current, target)


def _add_flags(case: Case) -> None:
    applies, is_helm4 = case.operation != UNINSTALL, case.major == 4
    chances = {
        "--no-hooks": 0.05,
        "--keep-history": 0.2 * (not applies),
        "--take-ownership": 0.05 * case.renders,
        "--reuse-values": 0.1 * (case.operation == UPGRADE),
        "--force-replace" if is_helm4 else "--force": 0.08 * (case.operation in (UPGRADE, ROLLBACK)),
        "--force-conflicts": 0.08 * (applies and is_helm4),
        "--server-side=false": 0.08 * (applies and is_helm4),
        "--disable-openapi-validation": 0.8 * case.renders,  # Fetching the schema is most of what Helm costs.
    }
    case.flags |= {flag for flag, chance in chances.items() if case.random.random() < chance}
    if case.operation in (INSTALL, UPGRADE):
        case.values_from = case.random.choice(["file", "stdin", "set"])
        if case.random.random() < 0.25:
            case.command = [UPGRADE, "--install", RELEASE]
