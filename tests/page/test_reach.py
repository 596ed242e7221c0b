"""Who may read the page. The daemon has no cluster here, so a request that is let in gets 503."""

import json

import pytest
import urllib3

from sandbox.daemon import Daemon
from sandbox.waiting import wait_until

PRIVATE = ("/", "/api/v1/report", "/releases/shop/web", "/near-miss", "/metrics/")
SIDECAR = "127.0.0.6"


@pytest.mark.parametrize("arguments", [(), ("--page=all",)])
def test_the_page_answers_only_a_port_forward_unless_it_is_opened(arguments, dead_server, tmp_path):
    config = {
        "current-context": "dead",
        "contexts": [{"name": "dead", "context": {"cluster": "dead"}}],
        "clusters": [{"name": "dead", "cluster": {"server": dead_server}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    daemon = Daemon(tmp_path, tmp_path / "config", *arguments)

    def get(path, source):
        with urllib3.PoolManager(retries=False, source_address=(source, 0)) as pool:
            return pool.request("GET", daemon.url + path, headers={"X-Forwarded-For": "127.0.0.1"})

    with daemon:
        wait_until(lambda: "listens on" in daemon.log)
        local = {path: get(path, "127.0.0.1").status for path in (*PRIVATE, "/metrics", "/healthz", "/readyz")}
        assert 403 not in local.values()
        refused = {} if arguments else dict.fromkeys(PRIVATE, 403)
        assert {path: get(path, SIDECAR).status for path in local} == local | refused
        assert arguments or b"port-forward" in get("/", SIDECAR).data
