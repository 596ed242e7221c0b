"""The text of chat messages. Many notices at once become one summary."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from guardian.model.finding import Severity
from guardian.model.ids import Cluster
from guardian.model.notice import Notice, Status
from guardian.model.repair import Result
from guardian.model.text import counted

_ONE_BY_ONE = 3
_LISTED = 15
_TITLE_MARGIN = 20  # Many services count the title as part of the body, and Apprise adds markup around it.
_SHORTEST_BODY = 100
_TYPES = {Severity.CRITICAL: "failure", Severity.WARNING: "warning", Severity.INFO: "info"}


def message(notices: Sequence[Notice], cluster: Cluster, limit: int | None = None) -> tuple[str, str]:
    """Returns a title, and the fullest body that fits the limit together with it."""
    worst_first = sorted(notices, key=lambda notice: (notice.status is Status.RESOLVED, notice.finding.urgency))
    title = _escape_markup(f"[{cluster}] {_title(worst_first)}")
    room = None if limit is None else max(limit - len(title) - _TITLE_MARGIN, _SHORTEST_BODY)
    for body in map(_escape_markup, _ever_shorter(notices, worst_first)):
        if room is None or len(body) <= room:
            break
    return title, body[:room]


def message_type(notices: Sequence[Notice]) -> str:
    """Returns Apprise's type of message, which picks its colour."""
    firing = [notice.finding.severity for notice in notices if not _is_good_news(notice)]
    return _TYPES[max(firing, key=lambda severity: severity.rank)] if firing else "success"


def _title(notices: Sequence[Notice]) -> str:
    if len(notices) == 1:
        return _headline(notices[0])
    tally = Counter(
        f"{n.repair.action} {n.repair.result}" if n.repair else f"{n.finding.check} {n.status}" for n in notices
    )
    releases = counted(len({notice.finding.release for notice in notices}), "Helm release")
    return f"{releases}: " + ", ".join(f"{count} {what}" for what, count in tally.items())


def _ever_shorter(notices: Sequence[Notice], worst_first: Sequence[Notice]) -> Iterator[str]:
    """Yields bodies that say less and less. Each still ends with the next step."""
    if len(notices) == 1:
        yield from (_detail(notices[0], longest) for longest in (None, 1500, 1000, 500, 250, 100))
        return
    if len(notices) <= _ONE_BY_ONE:
        yield "\n\n".join(f"{_headline(notice)}\n{_detail(notice)}" for notice in worst_first)
    # Only each finding's last notice is listed, or a finding that has ended would show as firing.
    last = {_topic(notice): notice for notice in notices}
    current = [notice for notice in worst_first if last[_topic(notice)] is notice]
    for listed in range(_LISTED, 0, -1):
        rest = [f"and {len(current) - listed} more"] if len(current) > listed else []
        yield "\n".join([*map(_headline, current[:listed]), *rest, "'guardian check' shows them all."])


def _topic(notice: Notice) -> object:
    return notice.finding.release, notice.repair.action if notice.repair else notice.finding.key


def _is_good_news(notice: Notice) -> bool:
    return notice.repair.result is Result.DONE if notice.repair else notice.status is not Status.FIRING


def _headline(notice: Notice) -> str:
    finding = notice.finding
    if notice.repair:
        return f"REPAIR {notice.repair.result.upper()} {notice.repair.action} {finding.release}"
    word = finding.severity if notice.status is Status.FIRING else notice.status
    return f"{word.upper()} {finding.check} {finding.release}" + (f" ({finding.object})" if finding.object else "")


def _detail(notice: Notice, longest: int | None = None) -> str:
    """`longest` limits the description. The hint is a command, and stays whole."""
    finding, hint = notice.finding, ""
    if notice.repair:
        text = notice.repair.message
    elif notice.status is Status.FIRING:
        text, hint = finding.message_with_actor, f"\n{finding.hint}"
    else:
        text = f"It was: {finding.message}"
    return (f"{text[:longest]}..." if longest and len(text) > longest else text) + hint


def _escape_markup(text: str) -> str:
    """Escapes text from the cluster, so that it cannot mention a whole channel, or become a link or a tag."""
    text = re.sub(r"@(?=(channel|here|everyone|all|room)\b)", "@\u200b", text, flags=re.IGNORECASE)
    return text.replace("<", "\u2039").replace(">", "\u203a").replace("](", "] (")
