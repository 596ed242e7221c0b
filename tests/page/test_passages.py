import pytest

from guardian.core.trail import Entry
from guardian.page.passages import of_entry, of_finding

FORGET = "guardian forget web -n shop --kubeconfig '/a b' --cluster-id 1a2b3c4d"
HOOKS = "helm get all web --template '{{if eq . \"x\"}}: {{end}}' -n shop | kubectl create -f -"
UPGRADE = "helm upgrade web CHART --version=1.0 --reuse-values -n shop"


@pytest.mark.parametrize("stored_comment", ["", "  # in cluster prod"])
def test_the_command_at_the_end_of_a_finding_stands_alone(stored_comment):
    assert of_finding(f"It ran 1.0. It is gone. If that was meant, run: {FORGET}{stored_comment}") == [
        ("It ran 1.0. It is gone.", ""),
        ("If that was meant, run:", FORGET),
    ]


@pytest.mark.parametrize("end_of_a_hold", ["", "."])
def test_each_command_that_finishes_a_repair_stands_alone(end_of_a_hold):
    message = (
        f"Not restored: x. To finish, run them all: {HOOKS} ; then upgrade: {UPGRADE} {end_of_a_hold} (Rule keep.)"
    )
    assert of_entry(Entry(1, 0, "repair-done", message, action="restore")) == [
        ("Not restored: x. (Rule keep.)", ""),
        ("To finish, run them all:", HOOKS),
        ("Then upgrade:", UPGRADE),
    ]


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ("silenced", f"Silenced. Reason: first run: {FORGET}"),
        ("refused", "A pod said. To fix it, run: kubectl delete namespace shop"),
        ("refused", "A pod said. To fix it, run: guardian forget web; reboot"),
        ("repair-done", f"It was done, by x. To finish, run: {UPGRADE}; reboot #, as a note on the record says."),
        ("repair-failed", f"It failed. To finish, run: {UPGRADE} --post-renderer reboot (By hand.)"),
    ],
)
def test_quoted_text_does_not_become_a_command(event, message):
    assert of_entry(Entry(1, 0, event, message, action="restore" * event.startswith("repair"))) == [(message, "")]
