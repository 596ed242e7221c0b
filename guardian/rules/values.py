"""The kinds of value in rules: how each is read from text, written back, and described to an editor.

A ValueError raised here is shown to the user as it stands.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from math import ceil
from typing import Annotated, Any, Literal, NamedTuple, TypeVar
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BeforeValidator, GetPydanticSchema, PlainSerializer, PlainValidator, WithJsonSchema

from guardian.checks.registry import FINDING_TYPES
from guardian.core.finding import FindingType, Severity
from guardian.core.ids import API_VERSION, NAMESPACE_FORM
from guardian.core.lifecycle import EXPIRES_AFTER
from guardian.core.repair import RULE_ACTIONS, Action
from guardian.core.selector import LABEL_KEY, parse_selector
from guardian.core.times import DAY, DURATION_FORM, HOUR, MINUTE, parse_duration, parse_typed_time
from guardian.core.trail import SUBSCRIBABLE
from guardian.rules.cron import check_schedule
from guardian.rules.sources import nearest, quoted, suggestion

T = TypeVar("T")

NO_VALUE = "needs a value"
_LONGEST_DURATION = 3650 * DAY
_LONGEST_WINDOW = 31 * DAY
_LIMIT = rf"(\d{{1,3}})/({DURATION_FORM})"
_MODES = ("disabled", "dry-run", "enforce")
REFUSALS = ("replace", "data-loss")
_SEVERAL = "or a glob like 'pr-*'; write several as [a, b]"
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_ANY_SCALAR = ["string", "number", "boolean"]  # an editor types `2024` and `no`, which are text to us


def _text(value: object, wanted: str) -> str:
    if value is None or value == "":
        raise ValueError(NO_VALUE)
    if not isinstance(value, str):
        found = ", not a mapping" if isinstance(value, dict) else ", not a list" if isinstance(value, list) else ""
        raise ValueError(f"must be {wanted}{found}")
    return value


def _word(noun: str, words: Iterable[str]) -> PlainValidator:
    known = {word.lower(): word for word in words}
    valid = tuple(map(str, known.values()))

    def read(value: object) -> str:
        text = _text(value, "one word").strip()
        if text.lower() not in known:
            advice = "write several as [a, b]" if "," in text and noun == "check" else suggestion(text, valid)
            raise ValueError(f"unknown {noun}{quoted(text)}; {advice}")
        return known[text.lower()]

    return PlainValidator(read)


def _any_case(words: Iterable[str]) -> list[dict[str, Any]]:
    """The list is for an editor's completion; JSON Schema's patterns have no flag for case."""
    listed = list(map(str, words))
    forms = ("".join(f"[{letter.upper()}{letter.lower()}]" for letter in word) for word in listed)
    return [{"enum": listed}, {"type": "string", "pattern": f"^({'|'.join(forms)})$"}]


def _formed(form: str, wanted: str) -> GetPydanticSchema:
    """Returns the annotation for text of this form, which both reads the text and describes it to an editor."""

    def read(value: object) -> str:
        text = _text(value, wanted)
        if not text.isprintable():
            hidden = next(character for character in text if not character.isprintable())
            raise ValueError(f"must not hold the invisible character U+{ord(hidden):04X}")
        if not re.fullmatch(form, text, re.ASCII):
            raise ValueError(f"must be {wanted}")
        return text

    described = WithJsonSchema({"type": _ANY_SCALAR, "pattern": f"^(?:{form})$"})
    return GetPydanticSchema(PlainValidator(read).__get_pydantic_core_schema__, described.__get_pydantic_json_schema__)


def is_true(text: str) -> bool:
    return _FLAGS.get(text.lower(), False)


def _flag(value: object) -> bool:
    if isinstance(value, bool):
        return value
    text = _text(value, "true or false")
    if text.lower() not in _FLAGS:
        raise ValueError(f"must be true or false; {suggestion(text, ('true', 'false'))}")
    return _FLAGS[text.lower()]


def _duration(value: object) -> float:
    text = _text(value, "a duration")
    try:
        seconds = ceil(parse_duration(text))  # Rules are saved in whole seconds.
    except ValueError:
        raise ValueError(f"bad duration{quoted(text)}; write it like 0s, 90s, 1h30m or 7d") from None
    if seconds > _LONGEST_DURATION:
        raise ValueError(f"must be at most {exact_duration(_LONGEST_DURATION)}")
    return float(seconds)


def exact_duration(seconds: float) -> str:
    left, text = int(seconds), ""
    for unit, size in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", 1)):
        count, left = divmod(left, size)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def _selector(value: object) -> str:
    text = _text(value, "a label selector like 'env=prod,tier in (a,b)'")
    if "://" in text or len(text) > 1000:
        raise ValueError("must be a label selector like 'env=prod,tier in (a,b)', of at most 1000 characters")
    if not parse_selector(text):
        raise ValueError(NO_VALUE)
    return text


def _window_length(value: object) -> float:
    if not 0 < (seconds := _duration(value)) <= _LONGEST_WINDOW:
        raise ValueError(f"must be between 1s and {exact_duration(_LONGEST_WINDOW)}")
    return seconds


def _schedule(value: object) -> str:
    text = _text(value, "a cron schedule like '0 22 * * 6'")
    if len(text) > 500:
        raise ValueError("must be a cron schedule of at most 500 characters")
    check_schedule(text)
    return text


def _timezone(value: object) -> str:
    text = _text(value, "a time zone's name")
    with suppress(KeyError, ValueError, OSError):
        if text != "localtime":  # Each replica and each laptop would read that differently.
            return ZoneInfo(text).key
    near = nearest(text, tuple(sorted(available_timezones() - {"localtime"})))
    raise ValueError("unknown time zone; " + (f"did you mean {near!r}?" if near else "write it like Europe/Berlin"))


def _moment(value: object) -> float:
    if (moment := parse_typed_time(_text(value, "a time"))) is None:
        raise ValueError("must be a time like 2027-01-09T22:30:00+01:00")
    return moment


class Limit(NamedTuple):
    number: int
    seconds: float


def _count(value: object) -> int:
    text = str(value) if type(value) is int else _text(value, "a whole number")
    if not re.fullmatch(r"\d{1,6}", text, re.ASCII):
        raise ValueError("must be a whole number, below a million")
    return int(text)


def _limit(value: object) -> Limit:
    found = re.fullmatch(_LIMIT, _text(value, "a limit like 2/24h").replace(" ", ""), re.ASCII)
    if not found or not 0 < (seconds := parse_duration(found[2])) <= EXPIRES_AFTER:
        raise ValueError("must be a limit like 2/24h: at most 999, in at most 30d")
    return Limit(int(found[1]), float(ceil(seconds)))


def _any_number(value: object) -> object:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else [value]


def _at_least_one(value: object) -> object:
    if not (items := _any_number(value)):
        raise ValueError("needs at least one value")
    return items


# One item may stand for a list of one.
Many = Annotated[tuple[T, ...], BeforeValidator(_any_number)]
Some = Annotated[tuple[T, ...], BeforeValidator(_at_least_one)]

_AS_TEXT = PlainSerializer(str)
ApiVersion = Annotated[
    Literal["guardian/v1"], _word("apiVersion", [API_VERSION]), WithJsonSchema({"const": API_VERSION})
]
CheckName = Annotated[
    FindingType, _word("check", FINDING_TYPES), _AS_TEXT, WithJsonSchema({"anyOf": _any_case(FINDING_TYPES)})
]
SeverityName = Annotated[
    Severity, _word("severity", Severity), _AS_TEXT, WithJsonSchema({"anyOf": _any_case(Severity)})
]
Flag = Annotated[bool, PlainValidator(_flag), WithJsonSchema({"anyOf": [{"type": "boolean"}, *_any_case(_FLAGS)]})]
_DURATION = WithJsonSchema(
    {
        "anyOf": [{"type": "string", "pattern": f"^{DURATION_FORM}$"}, {"const": 0}],
        "examples": ["0s", "90s", "1h30m", "7d"],
    }
)
Duration = Annotated[float, PlainValidator(_duration), PlainSerializer(exact_duration), _DURATION]
WindowLength = Annotated[float, PlainValidator(_window_length), PlainSerializer(exact_duration), _DURATION]
Schedule = Annotated[str, PlainValidator(_schedule), WithJsonSchema({"type": "string", "examples": ["0 22 * * 6"]})]
Timezone = Annotated[str, PlainValidator(_timezone), WithJsonSchema({"type": "string", "examples": ["Europe/Berlin"]})]
Moment = Annotated[float, PlainValidator(_moment)]
EventName = Annotated[str, _word("event", SUBSCRIBABLE), WithJsonSchema({"anyOf": _any_case(SUBSCRIBABLE)})]
Count = Annotated[int, PlainValidator(_count), WithJsonSchema({"type": "integer", "minimum": 0})]
Rate = Annotated[
    Limit,
    PlainValidator(_limit),
    PlainSerializer(lambda limit: f"{limit.number}/{exact_duration(limit.seconds)}"),
    WithJsonSchema({"type": "string", "pattern": f"^{_LIMIT}$", "examples": ["2/24h"]}),
]
Mode = Annotated[str, _word("mode", _MODES), WithJsonSchema({"enum": list(_MODES)})]
ActionName = Annotated[
    Action, _word("action", Action), _AS_TEXT, WithJsonSchema({"enum": list(map(str, RULE_ACTIONS))})
]
Refusal = Annotated[str, _word("kind of upgrade", REFUSALS), WithJsonSchema({"anyOf": _any_case(REFUSALS)})]
ActionOrNone = Annotated[str, _word("repair", (*RULE_ACTIONS, "none"))]
StateName = Annotated[str, _word("state", ("waiting", "firing", "silenced", "ignored"))]
LabelValue = Annotated[str, PlainValidator(lambda value: value if value == "" else _text(value, "text"))]
Selector = Annotated[str, PlainValidator(_selector), WithJsonSchema({"type": "string", "minLength": 1})]

Name = Annotated[str, _formed(r".{1,253}", "text of at most 253 characters")]
Word = Annotated[str, _formed(r"[\w.-]{1,63}", "one word, of at most 63 letters, digits, '-', '_' and '.'")]
NamespaceName = Annotated[str, _formed(NAMESPACE_FORM.pattern, "an exact name, of a-z, 0-9 and '-'")]
ReleaseName = Annotated[str, _formed(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?", "an exact name, of a-z, 0-9, '-' and '.'")]
Url = Annotated[str, _formed(r"[a-zA-Z][\w+.-]*://.{1,4000}", "a URL, such as https://example.com/path")]
FilePath = Annotated[str, _formed(r".{1,4000}", "a file's path")]
FieldPath = Annotated[str, _formed(r"[.*].{0,300}", "a field's path, such as .spec.replicas")]
LabelKey = Annotated[str, _formed(LABEL_KEY, "a label's key; write several as [a, b]")]
# Narrow forms, so that a regular expression or "a, b" is a mistake and not a rule that silently matches nothing.
NamespaceGlob = Annotated[str, _formed(r"[-a-z0-9*?!\[\]]{1,253}", f"a lower-case name {_SEVERAL}")]
ReleaseGlob = Annotated[str, _formed(r"[-a-z0-9.*?!\[\]]{1,253}", f"a lower-case name {_SEVERAL}")]
WordGlob = Annotated[str, _formed(r"[-\w.*?!\[\]]{1,253}", f"a name {_SEVERAL}")]
