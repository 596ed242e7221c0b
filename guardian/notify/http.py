"""The HTTP client of the notifiers. A receiver's URL is a secret, so no error contains it."""

import json
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3

from guardian import __version__
from guardian.notify.notifier import Rejected, Undelivered

_TIMEOUT = urllib3.Timeout(connect=3, read=7)
_pool = urllib3.PoolManager()


def post(url: str, document: object) -> None:
    headers = {"Content-Type": "application/json", "User-Agent": f"helm-guardian/{__version__}"}
    try:
        parts = urllib3.util.parse_url(url)
        if parts.scheme not in ("http", "https") or not parts.host:
            raise Undelivered("its URL does not start with http:// or https://")
        if parts.auth:
            headers |= urllib3.make_headers(basic_auth=unquote(parts.auth))
        proxy = None if proxy_bypass(parts.host) else getproxies().get(parts.scheme)
        response = (urllib3.ProxyManager(proxy) if proxy else _pool).request(
            "POST",
            parts._replace(auth=None).url,
            body=json.dumps(document),
            headers=headers,
            timeout=_TIMEOUT,
            retries=False,
            preload_content=False,
        )
        response.close()  # the answer's body is of no use, and could be endless
        response.release_conn()
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise Undelivered(f"no answer ({type(error).__name__})") from None
    if response.status >= 300:
        raise (Rejected if response.status in (400, 413, 422) else Undelivered)(f"it answered {response.status}")
