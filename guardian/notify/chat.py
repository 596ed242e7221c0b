"""Sends chat messages through Apprise. Many notices at once become one summary."""

import logging
import re
import time
from collections import Counter
from collections.abc import Sequence

from guardian.model.finding import Severity
from guardian.model.notice import Notice, Status
from guardian.model.repair import Result
from guardian.model.text import counted
from guardian.notify.notifier import EndpointNotifier, NotifierContext, Undelivered, url_of
from guardian.rules.schema import AnyEndpoint

_ONE_BY_ONE = 3
_LISTED = 15
# Five messages can go at once, and then one every 30 s, which sums up whatever has gathered meanwhile.
_BURST, _REFILL = 5, 30
_TYPES = {Severity.CRITICAL: "failure", Severity.WARNING: "warning", Severity.INFO: "info"}


class ChatNotifier(EndpointNotifier):
    batch = 100_000

    def __init__(self, endpoint: AnyEndpoint, context: NotifierContext) -> None:
        import apprise

        logging.getLogger("apprise").disabled = True  # it logs URLs
        super().__init__(endpoint, context)
        self._apprise = apprise.Apprise
        self._full_at = 0.0

    def debounce_seconds(self) -> float:
        """The first message is sent quickly. Later ones wait longer, because a script may be causing many more."""
        return 5 if time.monotonic() < self._full_at else 0.7

    def ready_in(self) -> float:
        return max(self._full_at - (_BURST - 1) * _REFILL - time.monotonic(), 0)

    def send(self, notices: Sequence[Notice]) -> None:
        service = self._apprise()
        if not service.add(url_of(self._endpoint)):
            raise Undelivered("Apprise does not know its URL's form")
        title, body = summary(notices)
        firing = [notice.finding.severity for notice in notices if not _is_good_news(notice)]
        kind = _TYPES[max(firing, key=lambda severity: severity.rank)] if firing else "success"
        title = f"[{self._context.cluster}] {title}"
        if not service.notify(
            title=_escape_markup(title), body=_escape_markup(body), notify_type=kind, body_format="text"
        ):
            raise Undelivered("the service did not take it")
        self._full_at = max(self._full_at, time.monotonic()) + _REFILL


def summary(notices: Sequence[Notice]) -> tuple[str, str]:
    worst_first = sorted(notices, key=lambda notice: (notice.status is Status.RESOLVED, notice.finding.urgency))
    if len(notices) == 1:
        return _headline(notices[0]), _detail(notices[0])
    tally = Counter(
        f"{n.repair.action} {n.repair.result}" if n.repair else f"{n.finding.check} {n.status}" for n in worst_first
    )
    releases = counted(len({notice.finding.release for notice in notices}), "Helm release")
    title = f"{releases}: " + ", ".join(f"{count} {what}" for what, count in tally.items())
    if len(notices) <= _ONE_BY_ONE:
        return title, "\n\n".join(f"{_headline(notice)}\n{_detail(notice)}" for notice in worst_first)
    # Only each finding's last notice is listed, or a finding that has ended would show as firing.
    last = {_topic(notice): notice for notice in notices}
    current = [notice for notice in worst_first if last[_topic(notice)] is notice]
    rest = [f"and {len(current) - _LISTED} more"] if len(current) > _LISTED else []
    return title, "\n".join([*map(_headline, current[:_LISTED]), *rest, "'guardian check' shows them all."])


def _topic(notice: Notice) -> object:
    return notice.finding.release, notice.repair.action if notice.repair else notice.finding.key


def _is_good_news(notice: Notice) -> bool:
    return notice.status is Status.RESOLVED or (notice.repair is not None and notice.repair.result is Result.DONE)


def _headline(notice: Notice) -> str:
    finding = notice.finding
    if notice.repair:
        return f"REPAIR {notice.repair.result.upper()} {notice.repair.action} {finding.release}"
    word = finding.severity if notice.status is Status.FIRING else notice.status
    return f"{word.upper()} {finding.check} {finding.release}" + (f" ({finding.object})" if finding.object else "")


def _detail(notice: Notice) -> str:
    finding = notice.finding
    if notice.repair:
        return notice.repair.message
    return (
        f"It was: {finding.message}"
        if notice.status is Status.RESOLVED
        else f"{finding.message_with_actor}\n{finding.hint}"
    )


def _escape_markup(text: str) -> str:
    """Escapes text from the cluster, so that it cannot mention a whole channel, or become a link or a tag."""
    text = re.sub(r"@(?=(channel|here|everyone|all|room)\b)", "@\u200b", text, flags=re.IGNORECASE)
    return text.replace("<", "\u2039").replace(">", "\u203a").replace("](", "] (")
