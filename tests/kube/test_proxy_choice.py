import pytest

from guardian.core.errors import GuardianError
from guardian.kube.transport import Proxy, proxy_from_environment

PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", "localhost LOCALHOST:8443 127.0.0.1 127.9.9.9 [::1]:6443 [::ffff:127.0.0.1]", "a.localhost 10.0.0.1"),
        ("a.test,*", "b.test 10.0.0.1", ""),
        ("corp.test", "corp.test a.b.corp.test CORP.test:6443", "mycorp.test corp.test.other"),
        (".corp.test", "a.corp.test", "corp.test"),
        ("*.corp.test", "a.corp.test", "corp.test"),
        ("*corp.test", "", "mycorp.test corp.test"),
        (" A.test , ,b.test", "a.test b.test", "c.test"),
        ("a.test b.test", "", "a.test b.test"),
        ("corp.test:443", "corp.test a.corp.test:443", "corp.test:6443"),
        ("10.0.0.1", "10.0.0.1 10.0.0.1:6443", "10.0.0.11 110.0.0.1"),
        ("10.0.0.1:6443", "10.0.0.1:6443", "10.0.0.1"),
        ("10.96.0.1/12", "10.100.0.1", "10.112.0.1 corp.test [fd00::1]"),
        ("10.*", "", "10.0.0.1"),
        ("fd00::1", "[fd00:0::1]:6443", "[fd00::2]"),
        ("[fd00::1]:6443", "[fd00::1]:6443", "[fd00::1]"),
        ("fd00::/8", "[fd12::1]", "[fe00::1] 10.0.0.1"),
        (":443,10.0.0.0/99,https://corp.test", "", "corp.test 10.0.0.1"),
    ],
)
def test_no_proxy(no_proxy, direct, proxied):
    environment, hosts = {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy}, f"{direct} {proxied}".split()

    assert [host for host in hosts if proxy_from_environment(f"https://{host}", environment)] == proxied.split()


@pytest.mark.parametrize(
    ("scheme", "environment", "expected"),
    [
        ("https", {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, None),
        ("http", {"HTTPS_PROXY": PROXY}, None),
        ("http", {"HTTP_PROXY": "upper", "http_proxy": "lower"}, Proxy("http", "upper:80")),
        ("https", {"HTTPS_PROXY": "", "https_proxy": "lower:1"}, Proxy("http", "lower:1")),
        ("https", {"HTTPS_PROXY": PROXY, "no_proxy": "*"}, None),
        ("https", {"HTTPS_PROXY": "p:1", "NO_PROXY": "other", "no_proxy": "*"}, Proxy("http", "p:1")),
        ("https", {"HTTPS_PROXY": "https://p/"}, Proxy("https", "p:443")),
        ("https", {"HTTPS_PROXY": "socks5://[fd00::1]"}, Proxy("socks5", "[fd00::1]:1080")),
        ("https", {"HTTPS_PROXY": "me:a@b%2F@p:1"}, Proxy("http", "p:1", "me", "a@b/")),
    ],
)
def test_variables(scheme, environment, expected):
    assert proxy_from_environment(f"{scheme}://corp.test", environment) == expected


@pytest.mark.parametrize("value", ["ftp://me:hunter2@p", "me:hunter2", "http://hunter2:12/34@p", "http://", "a b"])
def test_a_bad_proxy_is_named_by_its_variable_and_not_quoted(value):
    with pytest.raises(GuardianError, match=r"^https_proxy is not the URL") as raised:
        proxy_from_environment("https://corp.test", {"https_proxy": value})

    assert "hunter2" not in str(raised.value)
