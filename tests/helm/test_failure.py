"""Odd and forged descriptions. tests/checks/test_failure_causes.py has the common ones, from the real Helms."""

import pytest

from guardian.helm.codec import pack, read_body, wrap

MANIFEST = "apiVersion: batch/v1\nkind: Job\nmetadata:\n  name: {}\n"
INVALID = 'cannot patch "web" with kind Job: Job.batch "web" is invalid: '
CONFLICT = "conflict occurred while applying object a/web batch/v1, Kind=Job: Apply failed with 2 conflicts: "
OWNED = CONFLICT + 'conflicts with "kubectl" with subresource "scale" using apps/v1:\n- '


def failure_of(error, status="failed"):
    release = {
        "info": {"status": status, "description": f'Upgrade "app" failed: {error}'},
        "manifest": MANIFEST.format("web"),
        "hooks": [{"manifest": MANIFEST.format("hook"), "last_run": {"phase": "Failed"}}],
    }
    body = read_body({"data": {"release": wrap(pack(release), "secret")}}, "secret")
    assert not body.problem
    return body.failure and (body.failure.cause, body.failure.object and body.failure.object.name, *body.failure.fields)


CASES = {
    "unknown fields, and then a value": (
        "server-side apply failed for object a/web batch/v1, Kind=Job: failed to create typed patch object (a/web;"
        " batch/v1, Kind=Job): errors:\n  .spec.a: field not declared in schema\n  .spec.b: expected string, got"
        " \n  .spec.hunter2: field not declared in schema",
        ("unknown-field", "web", ".spec.a"),
    ),
    "a huge value": (
        f'{INVALID}spec.template: Invalid value: "{"é" * 300_000}": field is immutable',
        ("immutable-field", "web", ".spec.template"),
    ),
    "a second error": (
        f"{INVALID}spec.a: Invalid value: 1 && {INVALID}spec.b: Invalid value: 2: field is immutable",
        ("refused", "web", ".spec.a"),
    ),
    "a second field": (
        f"{INVALID}[spec.a: Required value, spec.b: Invalid value: 2: field is immutable]",
        ("immutable-field", "web"),
    ),
    "a value that imitates an error": (
        f'{INVALID}spec.a: Invalid value: "Job "hunter2" is invalid: spec.hunter2: Forbidden"',
        ("refused", "web", ".spec.a"),
    ),
    "a name that the record lacks": ('Job.batch "hunter2" is invalid: hunter2: Forbidden', ("refused", None)),
    "a value as a key": (f"{INVALID}data[hunter2]: Invalid value: 1", ("refused", "web", ".data[*]")),
    "values in lists": (
        OWNED + '.spec.containers[name="app"].args[="hunter2"]\n- .spec.ports[port=80]\n- .spec.a=hunter2\n- hunter2',
        ("field-conflict", "web", ".spec.containers[app].args[*]", ".spec.ports[80]"),
    ),
    "values as keys of lists": (
        OWNED + '.spec.a[url="https://u:hunter2@h/"].b\n- .spec.c[name="u:hunter2@h"]\n- .spec.d[token="hunter2"]',
        ("field-conflict", "web", ".spec.a[*].b", ".spec.c[*]", ".spec.d[*]"),
    ),
    "a quota": ('jobs.batch "web" is forbidden: exceeded quota: q', ("refused", "web")),
    "a webhook": ('admission webhook "a" denied the request: hunter2 is immutable', ("refused", None)),
    "a slow webhook": (
        'Internal error occurred: failed calling webhook "a": context deadline exceeded',
        ("refused", None),
    ),
    "a slow hook": (
        "pre-upgrade hooks failed: 1 error occurred:\n\t* timed out waiting for the condition\n\n",
        ("timeout", "hook"),
    ),
    "a conflict on a hook": (
        f"pre-upgrade hooks failed: {OWNED.replace('a/web', 'a/hook')}.spec.suspend",
        ("hook-exists", "hook"),
    ),
    "no hook": ('failed to create resource: jobs.batch "web" already exists', None),
    "anything else": ("hunter2", None),
}


@pytest.mark.parametrize(("error", "expected"), CASES.values(), ids=CASES)
def test_only_a_cause_a_listed_object_and_paths_are_kept(error, expected):
    assert failure_of(error) == expected


def test_only_a_failed_record_has_a_failure():
    assert failure_of("context deadline exceeded") == ("timeout", None)
    assert failure_of("context deadline exceeded", "superseded") is None
