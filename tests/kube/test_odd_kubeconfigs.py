import pytest

from guardian.core.errors import GuardianError
from guardian.kube.login import log_in

pytestmark = pytest.mark.usefixtures("only_loopback")

KUBECONFIG = """
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: u, user: %s}]
"""


@pytest.mark.parametrize(
    ("user", "problem"), [('{tokenFile: "a\\0b"}', "not a file's name"), ("&me {extensions: [*me]}", "contains itself")]
)
def test_an_odd_user_is_refused_by_name(user, problem, tmp_path):
    (tmp_path / "config").write_text(KUBECONFIG % user)
    with pytest.raises(GuardianError, match=problem):
        log_in(str(tmp_path / "config"), None)
