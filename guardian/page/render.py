"""The templates, and the headers that every page is sent with."""

import base64
import hashlib
from importlib.resources import files
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from guardian import __version__
from guardian.model.ids import ReleaseId
from guardian.model.text import counted, printable
from guardian.model.times import format_duration, format_time
from guardian.page.data import PageData

_STYLE = (files("guardian.page") / "templates" / "style.css").read_text("utf-8")
_POLICY = (
    "default-src 'none'",
    f"style-src 'sha256-{base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()}'",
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

_TONES = {
    **dict.fromkeys(("deployed", "healthy"), "good"),
    **dict.fromkeys(("vanished", "missing", "failing", "failed", "uninstalling"), "critical"),
    **dict.fromkeys(("superseded", "removed", "uninstalled", "present", "expired", "remembered"), "quiet"),
}


def _shown(value: object) -> object:
    """Makes a value printable. HTML escaping keeps control characters, which can reverse a line or add a command."""
    return value if isinstance(value, Markup) else printable(str(value), 4000)


def _address(release: ReleaseId) -> str:
    return f"releases/{quote(release.namespace, safe='')}/{quote(release.name, safe='')}"


def _page_link(name: str, number: int, q: str) -> str:
    return f"?{urlencode({**({'q': q} if q else {}), name: number})}#{name}"


_environment = Environment(
    loader=PackageLoader("guardian.page"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals |= {"style": Markup(_STYLE), "version": __version__, "turn": _page_link}
_environment.filters |= {
    "address": _address,
    "counted": counted,
    "duration": format_duration,
    "moment": lambda seconds: format_time(seconds).replace("T", " ").removesuffix("Z"),
    "tone": lambda status: _TONES.get(status, "warning"),
}


def render(template: str, data: PageData, **names: object) -> str:
    return _environment.get_template(template).render(data=data, now=data.report.time, **names)
