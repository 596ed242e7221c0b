"""Reads what the trail says of a new revision: which keys of the values it changed, and why it failed."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice

from guardian.core.fields import Json
from guardian.core.record import Failure, Record
from guardian.core.view import Deployed, ReleaseView
from guardian.helm.codec import BadRecord, read_body, read_values
from guardian.helm.values import changed_keys
from guardian.read.reader import Reader
from guardian.read.records import read_whole
from guardian.read.round import Round, Stage

# A revision costs up to two requests. These bound a scan that follows a long pause.
_MOST_RELEASES = 100
_MOST_REVISIONS = 5
_MOST_KEYS = 10
_WAS_DEPLOYED = ("deployed", "superseded")


class DeployStage(Stage):
    """It reads only for a revision that has ended since the last verdict, so never in a first or a quiet scan."""

    def extend(self, batch: Round) -> None:
        due = ((view, new) for view in batch.known() if (new := _new_revisions(batch, view)))
        for view, new in islice(due, _MOST_RELEASES):
            batch.views[view.release] = replace(view, deploys=_read(batch.reader, view, new[-_MOST_REVISIONS:]))


def _new_revisions(batch: Round, view: ReleaseView) -> list[Record]:
    memory = batch.memories.get(view.release)
    if not (memory and (logged := memory.observed.logged_revision)) or len(view.records) < 2:
        return []
    return [each for each in view.records if logged.precedes(each) and each.status in (*_WAS_DEPLOYED, "failed")]


def _deployed_before(view: ReleaseView, record: Record) -> Record | None:
    earlier = (each for each in reversed(view.records) if each.revision < record.revision)
    return next((each for each in earlier if each.status in _WAS_DEPLOYED), None)


def _read(reader: Reader, view: ReleaseView, new: list[Record]) -> dict[int, Deployed]:
    values: dict[int, Json] = {}
    failures: dict[int, Failure | None] = {}  # of the revisions that failed

    def take(record: Record, item: Json) -> None:
        if record.status != "deployed" and record is not view.records[-1]:  # as after --atomic
            body = read_body(item, record.driver)
            if record.status == "failed" or body.aborted:  # A rollback that fails marks even those as superseded.
                failures[record.revision] = body.failure
        with suppress(BadRecord):
            values[record.revision] = read_values(item, record.driver)

    pairs = [(record, _deployed_before(view, record)) for record in new]
    read_whole(reader, [record for pair in pairs for record in pair if record], take, cached=False)
    deploys = {}
    for record, before in pairs:
        outcome = record.revision in failures, failures.get(record.revision)
        deploys[record.revision] = Deployed(*outcome)
        if before and before.revision not in failures and {record.revision, before.revision} <= values.keys():
            with suppress(RecursionError):
                keys = changed_keys(values[before.revision], values[record.revision])
                deploys[record.revision] = Deployed(*outcome, before.revision, tuple(keys[:_MOST_KEYS]), len(keys))
    return deploys
