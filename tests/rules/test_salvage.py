import pytest

from guardian.rules.load import valid_receivers

RECEIVERS = """receivers:
  # on call
  - name: pager
    webhook: {url: "https://example.com/pager"}

  - {name: chat, webhook: {urlFile: /etc/chat}}
"""


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (f"apiVersion: guardian/v1\nprotcet: []\n{RECEIVERS}", ["pager", "chat"]),
        (f"rules:\n  - check: [unclosed\n{RECEIVERS}protect: []\n", ["pager", "chat"]),
        (f"{RECEIVERS}rules:\n\t- tabs\n", ["pager", "chat"]),
        ("receivers:\n- {name: a, webhook: {url: 'https://example.com'}}\n---\n: : [\n", ["a"]),
        (RECEIVERS.replace("urlFile", "urlfil"), ["pager"]),
        (RECEIVERS.replace("https:", "ftp:"), ["chat"]),
        (RECEIVERS.replace("name: chat", "name: events"), ["pager"]),
        ("receivers: [unclosed\n", []),
        ("receivers: text\n", []),
        ("", []),
    ],
)
def test_each_receiver_that_is_valid_by_itself_is_found(text, names, tmp_path):
    (tmp_path / "rules.yaml").write_text(text)
    assert [receiver.name for receiver in valid_receivers(tmp_path)] == names
