"""Gives a plan its verdict, and writes it for a terminal, a program or a pull request."""

import re
from collections import Counter
from collections.abc import Collection

import click

from guardian.commands import render
from guardian.commands.diff.command import object_diff_json
from guardian.commands.plan.assess import Plan
from guardian.commands.plan.model import Effect, Risk, Unknown
from guardian.core.fields import Json
from guardian.core.ids import API_VERSION
from guardian.core.report import object_json
from guardian.core.text import counted, printable

SAFE, UNKNOWN = "safe", "unknown"
_COLOURS = {"fails": "red", "destroys": "red", "breaks": "yellow", "note": "cyan", UNKNOWN: "magenta", SAFE: "green"}
_VERDICTS = {
    "fails": "Helm would fail.",
    "destroys": "This would delete data. If that is meant, pass --allow before the operation.",
    "breaks": "This would break something. If that is meant, pass --allow before the operation.",
    UNKNOWN: "Not everything could be tried.",
    SAFE: "Nothing was found that fails, destroys or breaks.",
}


class Outcome:
    """A plan, with what the user allows turned into notes."""

    def __init__(self, plan: Plan, allowed: Collection[str]) -> None:
        self._plan = plan
        results = dict.fromkeys(plan.results)
        risks = [(_effect(each, allowed), each) for each in results if isinstance(each, Risk)]
        self._risks = sorted(risks, key=lambda pair: list(Effect).index(pair[0]))
        self._unknown = [each.message for each in results if isinstance(each, Unknown)]
        worst = next((effect.value for effect, _ in self._risks if effect is not Effect.NOTE), None)
        self.verdict = worst or (UNKNOWN if self._unknown else SAFE)

    def document(self) -> Json:
        return {
            "apiVersion": API_VERSION,
            "operation": self._plan.verb.value,
            "namespace": self._plan.release.namespace,
            "release": self._plan.release.name,
            "verdict": self.verdict,
            "risks": [
                {
                    "effect": effect.value,
                    "cause": risk.cause,
                    "object": object_json(risk.object),
                    "message": risk.message,
                    "hint": risk.hint or None,
                }
                for effect, risk in self._risks
            ],
            "changes": list(map(object_diff_json, self._plan.changes)),
            "unknown": self._unknown,
        }

    def lines(self) -> list[str]:
        lines = [render.bold(self._summary()), ""]
        for label, cause, message, hint in self._rows():
            tag = f" [{cause}]" if cause else ""
            lines.append(f"{render.bold(label.upper().ljust(9), _COLOURS[label])} {printable(message)}{tag}")
            lines += [" " * 10 + click.style(printable(hint), fg="green")] if hint else []
        verdict = f"Verdict: {render.bold(self.verdict, _COLOURS[self.verdict])}. {_VERDICTS[self.verdict]}"
        return [*lines, "", verdict] if lines[-1] else [*lines, verdict]

    def markdown(self) -> list[str]:
        lines = [f"### guardian plan: {self.verdict}", "", _as_text(self._summary()), "", _VERDICTS[self.verdict]]
        if rows := self._rows():
            lines += ["", "| Effect | Cause | What | Way out |", "|---|---|---|---|"]
            lines += (f"| **{label}** | {' | '.join(map(_as_text, cells))} |" for label, *cells in rows)
        if self._plan.changes:
            lines += ["", "<details><summary>Changes</summary>", ""]
            lines += (f"- {each.change}: {_as_text(str(each.object))}" for each in self._plan.changes)
            lines += ["", "</details>"]
        return lines

    def _rows(self) -> list[tuple[str, str, str, str]]:
        rows = [
            (effect.value, risk.cause, risk.message, risk.hint if effect is risk.effect else "This is allowed.")
            for effect, risk in self._risks
        ]
        return rows + [(UNKNOWN, "", message, "") for message in self._unknown]

    def _summary(self) -> str:
        plan = self._plan
        subject = f"{plan.release}: {plan.verb}" if plan.release.name else plan.verb.capitalize()
        if not plan.revisions:
            return f"{subject}."
        counts = Counter(each.change for each in plan.changes)
        steps = subject, f"revision {' -> '.join(map(str, plan.revisions))}", " -> ".join(plan.charts)
        return (
            f"{', '.join(filter(None, steps))}."
            f" {counted(counts['added'], 'object')} added, {counts['changed']} changed, {counts['removed']} deleted."
        )


def _effect(risk: Risk, allowed: Collection[str]) -> Effect:
    is_allowed = risk.cause in allowed or (risk.object and f"{risk.cause}:{risk.object.name}" in allowed)
    return Effect.NOTE if is_allowed else risk.effect


def _as_text(words: str) -> str:
    """Escapes Markdown and HTML. A space of no width keeps a forge from making a link, a mention or an emoji."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&#!$]", r"\\\g<0>", printable(words))
    return re.sub(r"[@#:](?=\S)|www(?=\.)", r"\g<0>&#8203;", escaped)
