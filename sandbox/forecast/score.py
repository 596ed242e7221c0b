"""Compares each plan with what happened."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sandbox.client import Json
from sandbox.forecast.site import Data

CAUSES = {
    "fails": "locked render not-owned unserved-api immutable-field invalid field-conflict forbidden quota refused"
    " hook-exists kept-object record-too-large",
    "destroys": "claim volume namespace crd",
}


@dataclass(frozen=True)
class Outcome:
    """What the plan said of one operation, and what Helm and the cluster then did."""

    number: int
    description: str
    plan: Json
    leaked: bool
    dry_run_failed: bool
    failed: bool
    error: str
    lost: frozenset[Data]
    writes: int = 0
    dry_runs: int = 0

    def risks(self, effect: str) -> list[Json]:
        return [risk for risk in self.plan["risks"] if risk["effect"] == effect]

    @property
    def says_fails(self) -> bool:
        return bool(self.plan["verdict"] == "fails")

    @property
    def unforeseen(self) -> list[Data]:
        return [data for data in self.lost if not any(_covers(risk, data) for risk in self.risks("destroys"))]

    @property
    def unfulfilled(self) -> list[Json]:
        """The `destroys` that did not happen. They are false only if Helm ran to its end."""
        return [risk for risk in self.risks("destroys") if not any(_covers(risk, data) for data in self.lost)]

    def disagreements(self) -> list[str]:
        found = {
            "a failure was not foretold": self.failed and not self.says_fails,
            "a false `fails`": self.says_fails and not self.failed,
            f"a loss was not foretold: {sorted(data.name for data in self.unforeseen)}": self.unforeseen,
            "a false `destroys`": self.unfulfilled and not self.failed,
            "the plan wrote to the cluster": self.writes,
            "the plan showed a value": self.leaked,
            "the plan gave no verdict": self.plan["verdict"] == "error",
        }
        return [text for text, holds in found.items() if holds]

    def details(self) -> Iterator[str]:
        yield f"operation {self.number}: {'; '.join(self.disagreements()) or 'the plan was right'}"
        yield f"  {self.description}"
        yield f"  Helm {'failed' if self.failed else 'succeeded'}. {self.error[-600:]}"
        yield f"  The plan said {self.plan['verdict']}."
        for risk in (*self.risks("fails"), *self.risks("destroys")):
            yield f"    {risk['effect']} {risk['cause']}: {risk['message']}"
        yield from (f"    unknown: {each}" for each in self.plan["unknown"])


def _covers(risk: Json, data: Data) -> bool:
    """Whether the risk names what was lost, or the namespace that a lost claim was in."""
    names = set(re.findall(r"[\w-]+(?:\.[\w-]+)*", f"{json.dumps(risk['object'])} {risk['message']}"))
    if risk["cause"] == "namespace" and data.cause == "claim":
        return data.namespace in names
    return risk["cause"] == data.cause and data.name in names


@dataclass(frozen=True)
class Row:
    """One count beside its target. `dry_run` is the same count for Helm's own dry run."""

    title: str
    total: int
    plan: int
    dry_run: int | None
    target: str
    met: bool


def rows(outcomes: Sequence[Outcome]) -> list[Row]:
    failed, passed = ([each for each in outcomes if each.failed is wanted] for wanted in (True, False))
    foretold, warned = sum(each.says_fails for each in failed), sum(each.dry_run_failed for each in failed)

    def losses(title: str, of_claims: bool) -> Row:
        lost = [(each, data) for each in outcomes for data in each.lost if (data.cause == "claim") == of_claims]
        told = sum(data not in each.unforeseen for each, data in lost)
        return Row(title, len(lost), told, None, "all", told == len(lost))

    def never(title: str, cases: list[bool], dry_run: int | None = None) -> Row:
        return Row(title, len(cases), sum(cases), dry_run, "none", not any(cases))

    return [
        Row("failures foretold", len(failed), foretold, warned, "99%", 100 * foretold >= 99 * len(failed)),
        losses("lost claims foretold", of_claims=True),
        losses("lost volumes, namespaces, CRDs foretold", of_claims=False),
        never("false `fails`", [each.says_fails for each in passed], sum(each.dry_run_failed for each in passed)),
        never("false `destroys`", [bool(each.unfulfilled) for each in passed]),
        never("plans that wrote", [each.writes > 0 for each in outcomes]),
        never("plans that showed a value", [each.leaked for each in outcomes]),
        never("plans without a verdict", [each.plan["verdict"] == "error" for each in outcomes]),
    ]


def summary(outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield f"{'':40}{'of':>6}{'plan':>6}{'dry run':>9}  target"
    for row in rows(outcomes):
        dry_run, result = "-" if row.dry_run is None else row.dry_run, "met" if row.met else "MISSED"
        yield f"{row.title:40}{row.total:6}{row.plan:6}{dry_run:>9}  {row.target}: {result}"
    yield f"verdicts: {_listed(Counter(each.plan['verdict'] for each in outcomes))}"
    true = [risk for each in outcomes if each.failed for risk in each.risks("fails")]
    true += [risk for each in outcomes for risk in each.risks("destroys") if risk not in each.unfulfilled]
    for effect, causes in CAUSES.items():
        counts = Counter(dict.fromkeys(causes.split(), 0))
        counts.update(risk["cause"] for risk in true if risk["effect"] == effect)
        yield f"causes of a true `{effect}`: {_listed(counts)}"
    unjudged = sum(len(each.unfulfilled) for each in outcomes if each.failed)
    yield f"not judged, because Helm failed first: {unjudged} `destroys`"


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.most_common())
