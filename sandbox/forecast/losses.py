"""The changes that can lose data."""

from sandbox.forecast import objects as o
from sandbox.forecast.case import OPERATIONS, ROLLBACK, UNINSTALL, UPGRADE, Case, Change, text
from sandbox.forecast.site import Site


def dropped_claim(case: Case, harm: bool) -> None:
    """The twin is kept, or was never bound. Some charts rename the claim."""
    is_bound = harm or case.random.random() < 0.7
    successor = case.random.choice([None, o.claim("documents")]) if case.operation == UPGRADE else None
    case.change(o.kept(o.claim("files"), not harm and is_bound), successor)
    if is_bound:
        case.bind("files")


def annotated_by_hand(case: Case, harm: bool) -> None:
    """The manifest and the live claim differ about `keep`. An uninstall goes by the first, the others by the second."""
    in_manifest = harm != (case.operation == UNINSTALL)
    claim = o.kept(o.claim("uploads"), in_manifest)
    case.change(claim, None)
    case.bind("uploads")
    annotations = dict.fromkeys(o.KEEP) if in_manifest else o.KEEP
    case.after.append(lambda site: site.edit(claim, {"metadata": {"annotations": annotations}}))


def forgotten_value(case: Case, harm: bool) -> None:
    template = b"{{ if .Values.persistent }}\n" + text(o.claim("optional")) + b"{{ end }}"
    case.current.files["templates/optional.yaml"] = case.target.files["templates/optional.yaml"] = template
    case.earlier_values["persistent"] = True
    case.bind("optional")
    if not harm and case.random.random() < 0.5:
        case.flags.add("--reuse-values")
    elif not harm:
        case.values["persistent"] = True


def dropped_stateful_set(case: Case, harm: bool) -> None:
    case.change(o.stateful_set("queue", 1, **{"whenDeleted" if harm else "whenScaled": "Delete"}), None)
    case.bind("data-queue-0")


def scaled_down(case: Case, harm: bool) -> None:
    database = o.stateful_set("db", 2, **{"whenScaled" if harm else "whenDeleted": "Delete"})
    case.change(database, o.with_spec(database, replicas=case.random.choice([0, 1])))
    case.bind("data-db-0")
    case.bind("data-db-1")


def dropped_owner(case: Case, harm: bool) -> None:
    """A claim that the release does not list is owned by an object that it drops. The twin has a second owner."""
    owner = o.config_map("operator")

    def make_claim(site: Site) -> None:
        owners = [site.client.get(site.path(owner)), *([] if harm else [site.create(o.config_map("second"))])]
        references = [
            {"apiVersion": "v1", "kind": "ConfigMap", "name": each["metadata"]["name"], "uid": each["metadata"]["uid"]}
            for each in owners
        ]
        site.create(o.with_metadata(o.claim("owned"), ownerReferences=references))

    case.change(owner, None)
    case.after.append(make_claim)
    case.bind("owned")


def hooked_claim(case: Case, harm: bool) -> None:
    """A hook deletes the claim of its name before it is created. The twin is not run."""
    event = case.hook_event()
    if not harm and case.random.random() < 0.5:
        case.flags.add("--no-hooks")
    elif not harm:
        event = "test"
    case.change(*[o.hook(o.claim("scratch"), event, case.random.choice(["", "before-hook-creation"]))] * 2)
    case.after.append(lambda site: site.create(o.claim("scratch")))
    case.bind("scratch")


def dropped_volume(case: Case, harm: bool) -> None:
    case.change(o.kept(o.volume(case.namespace, "static"), not harm), None)
    case.after.append(lambda site: site.create(o.claim("static")))
    case.bind("static", make_volume=False)


def dropped_namespace(case: Case, harm: bool) -> None:
    name = f"{case.namespace}-tenant"
    case.change(o.kept(o.namespace(name), not harm), None)
    case.after.append(lambda site: site.create(o.with_metadata(o.claim("records"), namespace=name)))
    case.bind("records", name)


def dropped_definition(case: Case, harm: bool) -> None:
    definition, instance = o.definition(case.api_group, "Ledger"), o.custom(case.api_group, "Ledger")
    case.change(o.kept(definition, not harm), None)
    case.after += [lambda site: site.wait_served(definition), lambda site: site.create(instance)]


_DROPPING = UPGRADE, ROLLBACK, UNINSTALL
LOSSES = [
    Change(dropped_claim, _DROPPING, weight=2),
    Change(annotated_by_hand, _DROPPING),
    Change(forgotten_value, (UPGRADE,)),
    Change(dropped_stateful_set, _DROPPING),
    Change(scaled_down, (UPGRADE, ROLLBACK)),
    Change(dropped_owner, _DROPPING),
    Change(hooked_claim, OPERATIONS),
    Change(dropped_volume, _DROPPING),
    Change(dropped_namespace, _DROPPING),
    Change(dropped_definition, _DROPPING),
]
