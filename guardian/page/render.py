"""The templates, and the headers that every page is sent with."""

import base64
import hashlib
from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from guardian import __version__
from guardian.core.ids import ReleaseId
from guardian.core.text import Passage, counted, printable
from guardian.core.times import format_duration, format_time
from guardian.page.data import PageData
from guardian.page.timeline import is_noticed

_STYLE, _SCRIPT = (
    (files("guardian.page") / "templates" / name).read_text("utf-8") for name in ("style.css", "live.js")
)
_STYLE_HASH, _SCRIPT_HASH = (base64.b64encode(hashlib.sha256(t.encode()).digest()).decode() for t in (_STYLE, _SCRIPT))
_POLICY = (
    "default-src 'none'",
    f"style-src 'sha256-{_STYLE_HASH}'",
    f"script-src 'sha256-{_SCRIPT_HASH}'",
    "connect-src 'self'",
    "img-src data:",  # the empty icon, without which a browser asks for /favicon.ico
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

_PARAMETERS = "q", "findings", "releases", "objects", "dependencies", "revisions", "deploys"
_TONES = {
    **dict.fromkeys(("deployed", "healthy"), "good"),
    **dict.fromkeys(("vanished", "missing", "failing", "failed", "uninstalling", "orphaned"), "critical"),
    **dict.fromkeys(("superseded", "removed", "uninstalled", "present", "expired", "remembered"), "quiet"),
}


def _shown(value: object) -> object:
    """Makes a value printable. HTML escaping keeps control characters, which can reverse a line or add a command."""
    return value if isinstance(value, Markup) else printable(str(value), 4000)


def _address(release: ReleaseId) -> str:
    return f"releases/{quote(release.namespace, safe='')}/{quote(release.name, safe='')}"


def _page_link(query: Mapping[str, str], name: str, number: int) -> str:
    """Turns one list to another page, and keeps the filter and the pages of the other lists."""
    kept = {key: query[key][:200] for key in _PARAMETERS if query.get(key)}
    return f"?{urlencode({**kept, name: number}, errors='replace')}#{name}"


_environment = Environment(
    loader=PackageLoader("guardian.page"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals |= {"style": Markup(_STYLE), "script": Markup(_SCRIPT), "version": __version__}
_environment.globals["assets"] = _STYLE_HASH[:8] + _SCRIPT_HASH[:8]
_environment.filters |= {
    "address": _address,
    "counted": counted,
    "duration": format_duration,
    "moment": lambda seconds: format_time(seconds).replace("T", " ").removesuffix("Z"),
    "passages": lambda entry: entry.passages or (Passage(entry.message),),
    "tone": lambda status: _TONES.get(status, "warning"),
}
_environment.tests["noticed"] = is_noticed


def render(template: str, data: PageData, query: Mapping[str, str], **names: object) -> str:
    turn = partial(_page_link, query)
    return _environment.get_template(template).render(data=data, now=data.report.time, turn=turn, **names)
