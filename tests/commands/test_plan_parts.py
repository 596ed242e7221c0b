"""The parts of `guardian plan` that need no cluster."""

import base64
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from guardian.commands.diff.compare import ObjectDiff
from guardian.commands.main import main
from guardian.commands.plan.arguments import parse
from guardian.commands.plan.assess import Plan
from guardian.commands.plan.candidate import starting_point
from guardian.commands.plan.helm import _as_record, read_error
from guardian.commands.plan.model import Candidate, CannotTell, Flags, Hook, Risk, Unknown, Verb, WouldFail
from guardian.commands.plan.obstacles import obstacles
from guardian.commands.plan.output import Outcome
from guardian.commands.plan.refusals import Earlier, explain_pod
from guardian.commands.plan.requests import Method, Part, Request
from guardian.core.errors import GuardianError
from guardian.core.ids import ObjectId, ReleaseId, namespace_id
from guardian.core.record import Record
from guardian.helm.change import Revision

SHOP = ReleaseId("prod", "shop")
FILES = ObjectId("", "PersistentVolumeClaim", "prod", "files")


def arguments(line):
    verb, *words = line.split()
    return parse(Verb(verb), words)


@pytest.mark.parametrize(
    ("typed", "passed"),
    [
        ("upgrade -inprod a b", "--install --namespace=prod -- a b"),
        ("upgrade a -f - b -f=x --wait --set k=v", "--values=- --values=x --wait --set=k=v -- a b"),
        ("upgrade a b --dry-run=none --debug -o yaml --hide-secret --dependency-update", "-- a b"),
        ("upgrade a b --description --dry-run=none", "--description=--dry-run=none -- a b"),
        ("upgrade a -- --dry-run=none", "-- a --dry-run=none"),
        ("upgrade a b --server-side false", "--server-side=false -- a b"),
        ("install --server-side a b", "--server-side -- a b"),
        ("install -g b", "--generate-name -- b"),
    ],
)
def test_no_argument_can_switch_the_dry_run_off(typed, passed):
    assert arguments(typed).words() == passed.split()


@pytest.mark.parametrize(
    ("flags", "forced"), [("", False), ("--force", True), ("--force-replace=1", True), ("--force --force=false", False)]
)
def test_the_last_word_on_a_switch_counts(flags, forced):
    assert arguments(f"upgrade a b {flags}").flags == Flags(force_replace=forced)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        *((line, GuardianError) for line in ("upgrade hunter2", "upgrade a b hunter2", "upgrade a b --set")),
        *((line, GuardianError) for line in ("rollback a hunter2", "uninstall", "uninstall a hunter2")),
        *((line, GuardianError) for line in ("uninstall a --cascade hunter2", "rollback a --server-side hunter2")),
        ("upgrade a b --allow claim:hunter2", GuardianError),
        *(
            (line, CannotTell)
            for line in ("rollback a --recreate-pods", "install a b --new=hunter2", "install -zhunter2")
        ),
    ],
)
def test_a_bad_line_is_not_quoted(line, kind):
    with pytest.raises(kind) as error:
        arguments(line)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("line", "statuses", "start"),
    [
        ("upgrade a b", "superseded deployed", 2),
        ("upgrade a b", "deployed failed", 1),
        ("upgrade a b", "failed", 1),
        ("upgrade a b", "deployed pending-upgrade", "locked"),
        ("upgrade -i a b", "uninstalling", "locked"),
        ("upgrade a b", "uninstalled", "locked"),
        ("upgrade -i a b", "uninstalled", None),
        ("install a b", "failed", "locked"),
        ("install a b --replace", "failed", None),
        ("install a b --replace", "deployed", "locked"),
        ("rollback a", "deployed pending-upgrade", 2),
        ("uninstall a", "deployed failed", 2),
        ("uninstall a", "uninstalled", None),
        ("uninstall a --keep-history", "uninstalled", "locked"),
    ],
)
def test_where_helm_starts_from(line, statuses, start):
    history = [Record(SHOP, n, status, "secret", "", "", "", 0) for n, status in enumerate(statuses.split(), 1)]
    try:
        record = starting_point(arguments(line), history)
        found = record and record.revision
    except WouldFail as failure:
        found = failure.args[0].cause
    assert found == start


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("UPGRADE FAILED: execution error at (a/templates/b.yaml:3:4): hunter2", "a/templates/b.yaml:3 cannot"),
        ("INSTALLATION FAILED: YAML parse error on a/charts/c/templates/b.yaml: hunter2", "c/templates/b.yaml cannot"),
        ("template: a/templates/b.yaml:1:2: hunter2\nError: unknown flag: --hunter2", "b.yaml:1 cannot"),
        ("values don't meet the specifications of the schema(s): hunter2", "chart's schema"),
        ('failed parsing --set data: key "hunter2" has no value', "cannot be parsed"),
        ('secrets "a" is forbidden: User "hunter2" cannot get resource "secrets"', "right to get secrets"),
        ('invalid argument "hunter2" for "--timeout" flag: time: invalid duration', "value of --timeout"),
        ('path "./hunter2" not found', "cannot find the chart"),
        ('[resource mapping not found for name: "hunter2": no matches for kind "A" in version "b/v1"', "A in b/v1"),
        ("if any flags in the group [force force-conflicts] are set none of", "--force and --force-conflicts"),
        ("hunter2", "dry run failed"),
    ],
)
def test_helms_errors_are_explained_and_never_quoted(error, words):
    explained = repr(read_error(f"WARNING: hunter2\nError: {error}\n"))
    assert words in explained.replace("\\'", "'")
    assert "hunter2" not in explained


@pytest.mark.parametrize("start", ["", "---\n# Source: a/templates/b.yaml\n", "Pulled: a\nDigest: b\n---\n"])
def test_a_templates_first_object_counts_whatever_precedes_it(start):
    record = _as_record(start + "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: files}\n")
    assert list(Revision(record, lambda declared: FILES).manifest.objects) == [FILES]


def test_a_dependency_that_helm_would_fetch_is_no_failure():
    error = "Error: An error occurred while checking for chart dependencies. You may need to run"
    assert [type(read_error(error, would_fetch=given)) for given in (False, True)] == [WouldFail, CannotTell]


@pytest.mark.parametrize(("flag", "context"), [("", "left"), ("--kube-context=", ""), ("--kube-context=b", "b")])
def test_even_an_empty_flag_overrides_its_variable(flag, context, monkeypatch):
    monkeypatch.setenv("HELM_KUBECONTEXT", "left")
    assert arguments(f"uninstall a {flag}").value("kube-context", "HELM_KUBECONTEXT") == context


@pytest.mark.parametrize(("kib", "causes"), [(700, []), (800, ["record-too-large"])])
def test_a_record_must_fit_once_it_is_compressed_and_encoded(kib, causes):
    data = base64.b64encode(random.Random(0).randbytes(kib << 10)).decode()
    target = Revision({"chart": {"files": [{"name": "blob", "data": data}]}}, lambda declared: FILES)
    assert [risk.cause for risk in obstacles(replace(candidate(), target=target), None)] == causes


def candidate(manifest="", **fields):
    target = Revision({"manifest": manifest}, lambda declared: ObjectId("", declared.kind, "prod", declared.name))
    how = {"verb": Verb.INSTALL, "helm": 4, "server_side": True, "flags": Flags(), "hooks": (), "live": {}} | fields
    return Candidate(release=SHOP, driver="secret", current=None, target=target, **how)


@pytest.mark.parametrize(
    ("fields", "causes"),
    [({"server_side": False}, []), ({}, ["invalid"]), ({"server_side": False, "verb": Verb.UPGRADE}, ["invalid"])],
)
def test_only_a_client_side_install_can_generate_a_name(fields, causes):
    manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  generateName: a-\n"
    assert [risk.cause for risk in obstacles(candidate(manifest, **fields), None)] == causes


@pytest.mark.parametrize(("order", "kind"), [(1, Unknown), (-1, Risk)])
def test_an_earlier_hook_may_create_the_crd_of_a_later_one(order, kind):
    job, widget = ObjectId("batch", "Job", "prod", "a"), ObjectId("example.com", "Widget", "prod", "b")
    hooks = [Hook(obj, {}, "pre-install", ()) for obj in (job, widget)][::order]
    discovery = SimpleNamespace(serves=lambda version, kind: kind == "Job")
    assert [type(each) for each in obstacles(candidate(hooks=hooks), discovery)] == [kind]


@pytest.mark.parametrize(
    ("now", "planned", "is_unknown"),
    [
        ("", "baseline", True),
        ("baseline", "restricted", True),
        ("baseline", "baseline", False),
        ("baseline", "", False),
    ],
)
def test_an_accepted_pod_proves_nothing_about_a_stricter_namespace(now, planned, is_unknown):
    live, wanted = ({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}} for level in (now, planned))
    labelling = Request(Part.MANIFEST, Method.APPLY, namespace_id("prod"), wanted)
    rolling = Request(Part.MANIFEST, Method.APPLY, ObjectId("apps", "Deployment", "prod", "web"), {})
    earlier = Earlier(candidate(live={labelling.object: live}), [labelling, rolling]).at_the_end()
    assert isinstance(explain_pod(None, rolling, earlier), Unknown) == is_unknown


@pytest.mark.parametrize(
    ("causes", "allowed", "verdict"),
    [
        ("restarts", "", "safe"),
        ("restarts ?", "", "unknown"),
        ("? selector claim quota", "", "fails"),
        ("? selector claim", "claim:other", "destroys"),
        ("? selector claim", "claim:files", "breaks"),
        ("? selector claim", "claim selector", "unknown"),
        ("claim", "claim", "safe"),
    ],
)
def test_the_verdict_is_the_worst_that_is_not_allowed(causes, allowed, verdict):
    results = [Unknown("?") if cause == "?" else Risk(cause, FILES, "") for cause in causes.split()]
    assert Outcome(Plan(Verb.UPGRADE, results=results), allowed.split()).verdict == verdict


def test_a_name_stays_text_in_markdown_and_on_a_terminal():
    name = "<img>|[a](https://b)\n# @team \x1b[2J"
    changes = [ObjectDiff(FILES._replace(name=name), "added")]
    outcome = Outcome(Plan(Verb.UPGRADE, SHOP, (1, 2), (name,), changes, [Risk("claim", FILES, name)]), ())
    markdown = "\n".join(outcome.markdown())
    assert [part for part in ("<img>", ">|", "[a]", "://", "\n# ", "@team", "\x1b") if part in markdown] == []
    assert "\x1b[2J" not in "".join(outcome.lines())


@pytest.mark.parametrize(
    ("line", "variables", "words"),
    [
        ("--allow quota uninstall a", {}, "does not begin with"),
        ("uninstall a", {"GUARDIAN_HELM": "no-such-helm"}, "is not found"),
        ("uninstall a --kube-token hunter2", {}, "does not follow --kube-token"),
        ("uninstall a", {"HELM_KUBEASUSER": "hunter2"}, "does not follow --kube-as-user"),
        ("uninstall a", {"HELM_DRIVER": "sql"}, "HELM_DRIVER"),
        ("uninstall a,b -n prod", {}, "is not valid"),
        ("-n a,b uninstall a", {}, "is not valid"),
        ("-n a,b --kubeconfig elsewhere uninstall a -n prod", {}, "no kubeconfig at elsewhere"),
        ("upgrade a b -o markdown", {}, "goes before the operation"),
    ],
)
def test_what_cannot_be_planned_exits_2_before_anything_is_read(line, variables, words, tmp_path):
    env = {"GUARDIAN_HELM": "false", "KUBECONFIG": str(tmp_path / "none"), **variables}
    result = CliRunner().invoke(main, ["plan", *line.split()], env=env)
    assert (result.exit_code, words in result.output, "hunter2" in result.output) == (2, True, False)
