"""guardian diff"""

import json

import click

from guardian.commands import options, render
from guardian.commands.diff.compare import Diff, Differ, FieldDiff, ObjectDiff
from guardian.commands.main import examples
from guardian.commands.session import Session
from guardian.core.drift import Change
from guardian.core.errors import GuardianError
from guardian.core.fields import Json
from guardian.core.ids import API_VERSION, ReleaseId
from guardian.core.report import object_json
from guardian.core.text import printable, some
from guardian.core.view import Unseen
from guardian.helm.document import BadManifest
from guardian.store.choose import Use

DIFFERENT = 1
_LONGEST_VALUE = 1 << 20
_GONE = dict.fromkeys(("removed", "missing", "terminating"), ("-", "red"))
_MARKS = {"added": ("+", "green"), "changed": ("~", "yellow"), **_GONE}


@click.command("diff", epilog=examples("diff shop -n prod", "diff shop 4 5 -n prod --show-values"))
@options.release
@click.argument("first", metavar="[FROM]", type=click.IntRange(min=1), required=False)
@click.argument("second", metavar="[TO]", type=click.IntRange(min=1), required=False)
@options.option(
    "--show-values",
    is_flag=True,
    help="Show values, not only images and counts. It hides Secrets' values, and what looks like a credential by its"
    " name or form. Any other password is shown.",
)
@options.output
@options.shared
def command(
    session: Session, release: str, first: int | None, second: int | None, show_values: bool, output: str
) -> None:
    """Compare a release with the cluster, or two of its revisions.

    With no revision, it compares the deployed manifest with the cluster. TO is the newest revision by default.
    Exits 0 if they are the same, 1 if they differ, and 2 if something could not be read or compared.
    """
    inspection = session.inspect(release, use=Use.READ)
    inspection.cache.saving = False
    inspection.scan()
    found = session.find_release(release, inspection.known(), inspection.views.unknown)
    view, report = inspection.view(found), inspection.report()
    uncompared = [each.gap for obj, each in view.uncompared.items() if obj in view.declared]
    skipped_an_object = Unseen.SKIPPED in map(view.lookup, view.declared)
    # Two revisions can be compared without reading any object.
    if not view.known or (first is None and (not view.complete or skipped_an_object or uncompared)):
        for gap in (*view.gaps, *uncompared, *report.unknown, *report.skipped):
            raise session.read_error(gap)
        raise GuardianError(f"{found} changed while it was read; try again")
    if not view.records:
        raise GuardianError(f"{found} has no records, so there is no manifest to compare")
    differ = Differ(session.api, view, show_values)
    try:
        if first is None:
            diff = differ.against_cluster(inspection.rules, inspection.cache.get(found))
        else:
            diff = differ.between(first, second or view.records[-1].revision)
    except BadManifest as error:
        raise GuardianError(f"cannot read a manifest of {found}: {error}") from None
    if output == "table":
        render.say(*diff_lines(found, diff))
    else:
        heading = {"apiVersion": API_VERSION, "context": report.context, "cluster": str(report.cluster) or None}
        render.dump(heading | _json(found, diff), output)
    click.get_current_context().exit(0 if diff.same else DIFFERENT)


def diff_lines(release: ReleaseId, diff: Diff) -> list[str]:
    other = "the cluster" if diff.to_revision is None else f"revision {diff.to_revision}"
    if diff.same:
        but = f", except for what the rules ignore in {some(diff.ignored)}" if diff.ignored else ""
        return [printable(f"{release}: revision {diff.from_revision} and {other} are the same{but}.")]
    lines = [render.bold(f"{release}: revision {diff.from_revision} -> {other}")]
    if diff.note:
        lines.append(printable(diff.note))
    if diff.charts:
        lines += ["", _marked(Change.CHANGED, f"Chart: {' -> '.join(diff.charts)}")]
    for each in diff.objects:
        lines += ["", _marked(each.change, f"{each.object}{'' if each.fields else ' is ' + each.change}")]
        lines += map(_field_line, each.fields)
    if diff.values:
        lines += ["", _marked(Change.CHANGED, "Values"), *map(_field_line, diff.values)]
    return lines


def _field_line(each: FieldDiff) -> str:
    field, detail = each.field, ": (hidden)" if each.hidden else ""
    if each.values:
        old, new = (json.dumps(value, ensure_ascii=False) for value in each.values)
        is_gone = field.change is Change.REMOVED and each.values[1] is None
        detail = f": {new}" if field.change is Change.ADDED else f": {old}" if is_gone else f": {old} -> {new}"
    by = "" if field.manager is None else f"  (by {field.manager or 'a client with no name'})"
    return "    " + _marked(field.change, f"{field.path}{detail}{by}")


def _marked(change: str, words: str) -> str:
    mark, colour = _MARKS[change]
    return click.style(f"{mark} {printable(words, _LONGEST_VALUE)}", fg=colour)


def _json(release: ReleaseId, diff: Diff) -> Json:
    return {
        "namespace": release.namespace,
        "release": release.name,
        "from": diff.from_revision,
        "to": diff.to_revision,
        "same": diff.same,
        "chart": {"from": diff.charts[0], "to": diff.charts[1]} if diff.charts else None,
        "objects": list(map(object_diff_json, diff.objects)),
        "values": list(map(_field_json, diff.values)),
        "ignored": list(map(object_json, diff.ignored)),
        "note": diff.note or None,
    }


def object_diff_json(diff: ObjectDiff) -> Json:
    fields = list(map(_field_json, diff.fields))
    return {"object": object_json(diff.object), "change": str(diff.change), "fields": fields}


def _field_json(each: FieldDiff) -> Json:
    field = each.field
    values = {"from": each.values[0], "to": each.values[1]} if each.values else {}
    return {"path": field.path, "change": field.change.value, "manager": field.manager, "hidden": each.hidden, **values}
