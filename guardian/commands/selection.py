"""Picks the releases that `silence` and `forget` act on: by name, by glob, by label, or all of them."""

import re
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any

import click

from guardian.commands import options, render
from guardian.commands.main import complain
from guardian.commands.session import Inspection, Session
from guardian.core.errors import GuardianError
from guardian.core.ids import RELEASE_FORM, ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import Record
from guardian.core.selector import selects
from guardian.core.text import counted, printable
from guardian.reconcile.report import release_labels
from guardian.rules.match import fits
from guardian.store.base import Store, StoreError

_GLOB_MARKS = re.compile(r"[*?\[]")
_GLOB_FORM = re.compile(r"[-\w.*?!\[\]]{1,253}", re.ASCII)


def _means(word: str, release: ReleaseId) -> bool:
    """Whether a name or a glob, with or without its namespace, stands for the release."""
    namespace, _, name = word.rpartition("/")
    return namespace in ("", release.namespace) and fits((name,), release.name)


@dataclass(frozen=True)
class Selection:
    names: tuple[str, ...]  # A name or a glob may begin with NAMESPACE/.
    globs: tuple[str, ...]  # With --all, or with -l alone, this is the glob that matches every name.
    selector: str
    yes: bool
    dry_run: bool

    @property
    def is_empty(self) -> bool:
        return not (self.names or self.globs)

    @property
    def only_name(self) -> str:
        """The name, if there is exactly one. A scan then reads no other release."""
        return self.names[0].rpartition("/")[2] if len(self.names) == 1 and not self.globs else ""

    def names_are_among(self, releases: Collection[ReleaseId]) -> bool:
        return all(any(_means(name, release) for release in releases) for name in self.names)

    def resolve(
        self, session: Session, inspection: Inspection, *, scan: bool, suits: Callable[[Memory], bool]
    ) -> list[ReleaseId]:
        """Returns the named releases, and those that match a glob and `suit` the command.

        Every name and glob is resolved first, so that a typo in one changes nothing.
        """
        cache = inspection.cache
        session.require_guarded(cache.store, session.namespaces)
        if scan:
            inspection.scan()
        remembered = set(filter(inspection.scope.covers, cache.memories()))
        is_known = not self.globs and self.names_are_among(remembered)
        records, gaps = ({}, []) if is_known else session.recorded_releases()
        if self.globs and gaps:
            raise session.read_error(gaps[0])
        candidates = [r for r in sorted({*remembered, *records}) if self._has_labels(cache.get(r), records)]
        for name in self.names:
            meant = {release for release in {*remembered, *records} if _means(name, release)}
            if meant and meant.isdisjoint(candidates):
                raise GuardianError(f"the labels of {name} do not match {self.selector!r}")
        found = [session.find_release(name, candidates, [*gaps, *inspection.views.unknown]) for name in self.names]
        for glob in self.globs:
            matching = [release for release in candidates if _means(glob, release)]
            if not matching:
                what = " and ".join(repr(text) for text in (glob, self.selector) if text not in ("*", ""))
                raise session.no_such_release(
                    f"no release {f'matches {what}' if what else 'is known'} in {session.anywhere}"
                )
            found += [release for release in matching if suits(cache.get(release))]
        session.require_namespaces(records)
        session.require_guarded(cache.store, {release.namespace for release in found})
        for release, problem in cache.store.unreadable.items():
            matches = inspection.scope.covers(release) and any(_means(glob, release) for glob in self.globs)
            if release in found or matches:
                raise GuardianError(problem)
        if self.globs and scan and inspection.views.unknown:  # What could not be read may have matched.
            raise session.read_error(inspection.views.unknown[0])
        return sorted(set(found))

    def confirm(self, action: str, releases: list[ReleaseId]) -> None:
        """Shows what a glob has matched, and asks if a person is there. It ends the command unless that may go on."""
        if not (self.globs or self.dry_run):
            return
        render.say(
            render.bold(f"{action} {counted(len(releases), 'release')}:"),
            *(f"  {printable(str(r))}" for r in releases),
            "",
        )
        if self.dry_run or not releases:
            render.say("Nothing was changed.")
            raise click.exceptions.Exit(0)
        if not self.yes and sys.stdin.isatty() and not click.confirm("Go on?", err=True):
            render.say("Nothing was changed.")
            raise click.exceptions.Exit(1)

    def _has_labels(self, memory: Memory, records: Mapping[ReleaseId, Record]) -> bool:
        return selects(self.selector, release_labels(memory, records.get(memory.release)))


def change_each(inspection: Inspection, releases: list[ReleaseId], change: Callable[[ReleaseId], str]) -> None:
    """Prints what `change` says of each release. One release's failure to be saved does not stop the others."""
    failures = []
    for release in releases:
        try:
            render.say(printable(change(release)))
        except StoreError as error:
            failures.append(GuardianError(f"{release} was not changed: {error}"))
    render.say(printable(f"Store: {inspection.cache.store.name}"))
    note_if_no_daemon(inspection.cache.store)
    for failure in failures[:-1]:
        complain(failure)
    if failures:
        raise failures[-1]


def note_if_no_daemon(store: Store) -> None:
    if store.settings is None:
        render.note("No daemon uses this store, so only commands that use it will know of the change.")


def _names(values: tuple[str, ...]) -> tuple[str, ...]:
    for value in values:
        options.release_name(value, _GLOB_FORM if _GLOB_MARKS.search(value) else RELEASE_FORM)
    return values


_OPTIONS = (
    click.argument("releases", metavar="[RELEASE]...", nargs=-1, callback=options.checked(_names)),
    options.selector,
    click.option("--all", "everything", is_flag=True, help="Every release of the namespaces of -n, or of -A."),
    options.option("--dry-run", is_flag=True, help="Only show which releases match."),
    options.yes,
)


def many_releases(command: options.Command) -> options.Command:
    """Adds the arguments that pick releases, and hands them to the command as a Selection. Put it below `shared`."""

    @wraps(command)
    def with_selection(
        session: Session,
        releases: tuple[str, ...],
        selector: str | None,
        everything: bool,
        dry_run: bool,
        yes: bool,
        **rest: Any,
    ) -> None:
        if everything and releases:
            raise click.UsageError("--all takes every release, so name none")
        takes_all = "--all" if everything else "'*'" if any(not name.strip("*") for name in releases) else ""
        if takes_all and not (session.namespaces or session.all_namespaces):
            raise click.UsageError(f"{takes_all} needs -n NAMESPACE, or -A for every namespace")
        # A variable can narrow what was typed, but selects nothing by itself.
        by_labels = bool(selector) and options.is_typed("selector") and not releases
        globs = tuple(filter(_GLOB_MARKS.search, releases)) or ("*",) * (everything or by_labels)
        names = tuple(name for name in releases if name not in globs)
        command(session, Selection(names, globs, selector or "", yes, dry_run), **rest)

    result: options.Command = with_selection
    for decorate in reversed(_OPTIONS):
        result = decorate(result)
    return result


def require_releases(selection: Selection) -> None:
    if selection.is_empty:
        raise click.UsageError("name a release or a glob, or pass -l or --all")
