"""The HTTP client of the notifiers. A receiver's URL is a secret, so no error contains it."""

import json
import os
from urllib.parse import unquote

import urllib3

from guardian import __version__
from guardian.kube.proxy import proxy_from_environment
from guardian.kube.tls import tls_context
from guardian.kube.transport import describe_failure, open_pool, through
from guardian.model.errors import GuardianError
from guardian.notify.notifier import Rejected, Undelivered

_TIMEOUT = urllib3.Timeout(connect=3, read=7)


def post(url: str, document: object) -> None:
    """Posts JSON, with the proxy that the environment chooses. Raises Undelivered or Rejected."""
    headers = {"Content-Type": "application/json", "User-Agent": f"helm-guardian/{__version__}"}
    try:
        parts = urllib3.util.parse_url(url)
        if parts.scheme not in ("http", "https") or not parts.host:
            raise Undelivered("its URL does not start with http:// or https://")
        url = parts._replace(auth=None).url
        proxy = proxy_from_environment(url, os.environ)
    except ValueError:
        raise Undelivered("its URL is not valid") from None
    except GuardianError as error:
        raise Undelivered(str(error)) from None
    if parts.auth:
        headers |= urllib3.make_headers(basic_auth=unquote(parts.auth, "latin-1"))
    needs_tls = parts.scheme == "https" or (proxy and proxy.scheme == "https")
    try:
        with open_pool(proxy, tls_context() if needs_tls else None) as pool:
            response = pool.request(
                "POST",
                url,
                body=json.dumps(document),
                headers=headers,
                timeout=_TIMEOUT,
                retries=False,
                preload_content=False,
            )
            response.close()  # the answer's body is of no use, and could be endless
            response.release_conn()
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise Undelivered(f"no answer{through(proxy)} ({describe_failure(error)})") from None
    if response.status >= 300:
        failure = Rejected if response.status in (400, 413, 422) else Undelivered
        raise failure(f"it answered {response.status}{through(proxy)}")
