"""What a receiver's `urlFile` may hold, and the pause that a receiver may ask for."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from guardian.alerts.receivers.base import NotifierContext
from guardian.alerts.receivers.webhook import WebhookNotifier
from guardian.alerts.senders import Sender
from guardian.commands.rules import command
from guardian.daemon.settings import RulesFile
from guardian.rules.receivers import BadUrlFile, Endpoint
from sandbox.receiver import RecordingReceiver
from tests.support.scenario import CLUSTER, firing_notice

URL = "http://127.0.0.1/s3cret"


def webhook(**endpoint):
    return WebhookNotifier(Endpoint(**endpoint), NotifierContext(CLUSTER, ""))


def rules_with(folder, kind):
    receiver = {"name": "ours", kind: {"urlFile": str(folder / "url")}}
    (folder / "rules.json").write_text(json.dumps({"apiVersion": "guardian/v1", "receivers": [receiver]}))
    return folder / "rules.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_url_file_works_however_it_was_saved(tmp_path, encoding):
    with RecordingReceiver() as receiver:
        (tmp_path / "url").write_bytes(f"{receiver.url}/path\r\n".encode(encoding))
        webhook(urlFile=str(tmp_path / "url")).send([firing_notice()])
    assert [post.path for post in receiver.posts] == ["/path"]


@pytest.mark.parametrize(
    ("kind", "text", "error"),
    [
        ("apprise", f'"{URL}"', "no quotes"),
        ("webhook", f"URL={URL}", "only URLs"),
        ("webhook", "\n", "holds no URL"),
        ("webhook", f"{URL}\n{URL}", "one URL"),
        ("alertmanager", f"{URL}\nslack://s3cret", "must start with http"),
    ],
)
def test_a_bad_url_file_is_refused_by_lint_and_at_the_start(tmp_path, kind, text, error):
    rules = rules_with(tmp_path, kind)
    assert CliRunner().invoke(command, ["lint", str(rules)]).exit_code == 0  # The file may be in the pod only.
    (tmp_path / "url").write_text(text)
    assert CliRunner().invoke(command, ["lint", str(rules)]).exit_code != 0
    with pytest.raises(BadUrlFile, match=error) as refusal:
        RulesFile(rules, has_webhook=False, keep_last=False)
    assert "s3cret" not in str(refusal.value)


def test_refused_rules_are_taken_once_their_url_file_is_put_right(tmp_path):
    file = RulesFile(rules_with(tmp_path, "webhook"), has_webhook=False, keep_last=False)
    (tmp_path / "url").write_text(f"'{URL}'")
    assert (file.reload(at_once=True), "no quotes" in file.refusal) == (False, True)
    (tmp_path / "url").write_text(URL)
    assert (file.reload(), file.refusal, file.reload()) == (True, "", False)


@pytest.mark.parametrize(
    ("header", "delay"), [("120", 120), ("Fri, 01 Jan 2100 00:00:00 GMT", 600), ("0", 1), ("soon", 1), ("-5", 1)]
)
def test_the_next_try_waits_as_long_as_the_receiver_asks(monkeypatch, header, delay):
    class Outbox:
        def sendable(self):
            return [replace(firing_notice(), to=("hook",))]

    logged = []
    monkeypatch.setattr("guardian.alerts.senders.log", lambda level, line: logged.append(line))
    with RecordingReceiver() as receiver, receiver.breaking(429):
        receiver.answer_headers["Retry-After"] = header
        Sender("hook", webhook(url=receiver.url), Outbox(), lambda: True).send_round()
    assert logged == [f"the receiver hook failed: it answered 429; next try in {delay}s"]
