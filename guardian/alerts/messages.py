"""The text of chat messages. Many notices at once become one summary."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from guardian.core.finding import Finding, Severity
from guardian.core.ids import Cluster
from guardian.core.notice import AlertNotice, EntryNotice, Notice, RepairNotice, Status
from guardian.core.repair import Result
from guardian.core.text import counted, printable

_ONE_BY_ONE = 3
_LISTED = 15
_CAUSES = 3
_NAMESPACE_DELETED = "namespace-deleted"
_GOOD_EVENTS = ("installed", "upgraded", "repair-done")
_TITLE_MARGIN = 20  # Many services count the title as part of the body, and Apprise adds markup around it.
_SHORTEST_BODY = 100
_TYPES = {Severity.CRITICAL: "failure", Severity.WARNING: "warning", Severity.INFO: "info"}

# Services disagree on escapes, and Slack and Google Chat have none for emphasis. So a character that could be markup is
# replaced by one that looks like it, or is cut off from what follows by a zero-width space.
_LOOK_ALIKES = dict(zip("*_~`<>\\", "\u2217\u02cd\u223c\u02cb\u2039\u203a\u2216", strict=True))
_MARKS = re.compile(
    r"""[*~`<>]
    | (?<![^\W_])_ | _(?![^\W_])  # Within a word, an underscore is no markup.
    | \\(?!\w)
    """,
    re.VERBOSE,
)
_OPENERS = re.compile(
    r"""(?<![a-z0-9])@(?!\.)        # a mention, but not a mail address or a hint's JSONPath
    | @(?=(channel|here|everyone|all|room)\b)
    | \](?=\()                     # a link
    | \|(?=\|) | \$(?=\$)          # a spoiler, a formula
    | &(?=\#?\w+;)                 # an HTML entity
    | (?<![\w:]):(?=[\w+-]+:)      # an emoji
    | \{(?=\{(DATE|TIME))          # a function of Teams' cards
    """,
    re.VERBOSE | re.IGNORECASE,
)


def message(notices: Sequence[Notice], cluster: Cluster, limit: int | None = None) -> tuple[str, str]:
    """Returns a title, and the fullest body that fits the limit together with it."""
    worst_first = sorted(notices, key=_urgency)
    title = _escape_markup(f"[{cluster}] {_title(worst_first)}")
    room = None if limit is None else max(limit - len(title) - _TITLE_MARGIN, _SHORTEST_BODY)
    for body in map(_escape_markup, _ever_shorter(notices, worst_first)):
        if room is None or len(body) <= room:
            break
    return title, body[:room]


def message_type(notices: Sequence[Notice]) -> str:
    """Returns Apprise's type of message, which picks its colour."""
    firing = [_severity(notice) for notice in notices if not _is_good_news(notice)]
    return _TYPES[max(firing, key=lambda severity: severity.rank)] if firing else "success"


def _severity(notice: Notice) -> Severity:
    return Severity.INFO if isinstance(notice, EntryNotice) else notice.finding.severity


def _urgency(notice: Notice) -> tuple[object, ...]:
    """A sort key: findings and repairs with the worst first, then the trail's entries, and then what is resolved."""
    if isinstance(notice, EntryNotice):
        return 1, notice.time, notice.release
    return 2 if notice.status is Status.RESOLVED else 0, notice.finding.urgency


def _title(notices: Sequence[Notice]) -> str:
    if len(notices) == 1:
        return _headline(notices[0])
    tally = Counter(map(_sort_of, notices))
    releases = counted(len({notice.release for notice in notices}), "Helm release")
    return f"{releases}: " + ", ".join(f"{count} {what}" for what, count in tally.items())


def _sort_of(notice: Notice) -> str:
    if isinstance(notice, EntryNotice):
        return notice.entry.event
    if isinstance(notice, RepairNotice):
        return f"{notice.repair.action} {notice.repair.word}"
    return f"{notice.finding.check} {notice.status}"


def _common_causes(notices: Sequence[Notice]) -> list[str]:
    """Returns a sentence for each cause, or user, that several firing findings share."""
    groups: dict[object, list[Finding]] = defaultdict(list)
    for finding in (notice.finding for notice in notices if notice.status is Status.FIRING):
        if finding.cause == _NAMESPACE_DELETED:
            groups[finding.release.namespace].append(finding)
        elif finding.cause or finding.actor:
            groups[finding.check, finding.cause, finding.actor and finding.actor.name].append(finding)
    shared = sorted((group for group in groups.values() if len(group) > 1), key=len, reverse=True)
    return [_describe_cause(group) for group in shared[:_CAUSES]]


def _describe_cause(findings: Sequence[Finding]) -> str:
    first, actor = findings[0], next((finding.actor for finding in findings if finding.actor), None)
    releases = counted(len({finding.release for finding in findings}), "release")
    if first.cause == _NAMESPACE_DELETED:
        by = f" by {actor.name}" if actor else ""
        return f"The namespace {first.release.namespace} was deleted{by}, and took {releases} with it."
    cause = f"the cause {first.cause}" if first.cause else ""
    shared = " and ".join(filter(None, [cause, f"the user {actor.name}" if actor else ""]))
    return f"{len(findings)} findings of {first.check} in {releases} have {shared} in common."


def _ever_shorter(notices: Sequence[Notice], worst_first: Sequence[Notice]) -> Iterator[str]:
    """Yields bodies that say less and less. Each still ends with the next step."""
    if len(notices) == 1:
        yield from (_detail(notices[0], longest) for longest in (None, 1500, 1000, 500, 250, 100))
        return
    # Only each finding's last notice is listed, or a finding that has ended would show as firing.
    last = {_topic(notice): notice for notice in notices}
    current = [notice for notice in worst_first if last[_topic(notice)] is notice]
    causes = _common_causes(current)
    if len(notices) <= _ONE_BY_ONE:
        yield "\n\n".join([*causes, *(f"{_headline(notice)}\n{_detail(notice)}" for notice in worst_first)])
    command = "check" if any(isinstance(notice, AlertNotice) for notice in current) else "history"
    for listed in range(_LISTED, 0, -1):
        rest = [f"and {len(current) - listed} more"] if len(current) > listed else []
        yield "\n".join([*causes, *map(_headline, current[:listed]), *rest, f"'guardian {command}' shows them all."])


def _topic(notice: Notice) -> object:
    if isinstance(notice, EntryNotice):
        return notice.release, notice.entry
    return notice.release, notice.repair.action if isinstance(notice, RepairNotice) else notice.finding.key


def _is_good_news(notice: Notice) -> bool:
    if isinstance(notice, EntryNotice):
        return notice.entry.event in _GOOD_EVENTS
    return (
        notice.repair.result is Result.DONE if isinstance(notice, RepairNotice) else notice.status is not Status.FIRING
    )


def _headline(notice: Notice) -> str:
    if isinstance(notice, EntryNotice):
        return f"{notice.entry.event.upper()} {notice.release}"
    if isinstance(notice, RepairNotice):
        return f"REPAIR {notice.repair.word.upper()} {notice.repair.action} {notice.release}"
    finding = notice.finding
    word = finding.severity if notice.status is Status.FIRING else notice.status
    return f"{word.upper()} {finding.check} {finding.release}" + (f" ({finding.object})" if finding.object else "")


def _detail(notice: Notice, longest: int | None = None) -> str:
    """`longest` limits the description. The hint is a command, and stays whole."""
    hint = ""
    if isinstance(notice, EntryNotice):
        entry = notice.entry
        text = f"By {entry.actor.name}: {entry.message}" if entry.actor else entry.message
    elif isinstance(notice, RepairNotice):
        text = notice.repair.message
    elif notice.status is Status.FIRING:
        text, hint = notice.finding.message_with_actor, f"\n{notice.finding.hint}"
    else:
        text = f"It was: {notice.finding.message}"
    text = printable(text, len(text))
    return (f"{text[:longest]}..." if longest and len(text) > longest else text) + hint


def _escape_markup(text: str) -> str:
    """Returns the text so that no service reads a mention, a link or any formatting into it."""
    return _OPENERS.sub("\\g<0>\u200b", _MARKS.sub(lambda mark: _LOOK_ALIKES[mark[0]], text))
