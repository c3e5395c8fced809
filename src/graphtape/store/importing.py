"""Takes in runs that were not recorded here. Every importer goes through `Store.add`."""

from collections.abc import Sequence
from typing import NamedTuple

from graphtape.model.events import End, Event
from graphtape.store.archive import Archive, Batch
from graphtape.store.database import Database
from graphtape.store.derive import Reader, refresh
from graphtape.store.preparing import IMPORTED, Prepared


class Imported(NamedTuple):
    id: str
    added: bool
    """False when the store already had the run."""


def add_runs(database: Database, runs: Sequence[Prepared]) -> list[Imported]:
    archive = Archive(database)
    results = []
    with database.transaction():
        for batch, values in runs:
            stored = archive.batches(batch.run)
            added = not stored or _continues(batch, stored)
            if added:
                database.rows("DELETE FROM batches WHERE run = ?", (batch.run,))
                archive.add_values(batch.scope, values)
                archive.add_batch(batch)
                refresh(database, Reader(archive), batch.run)
            results.append(Imported(batch.run, added))
    return results


def _continues(batch: Batch, stored: list[Batch]) -> bool:
    """A later export of a run replaces one that was made while it was still running."""

    def recorded(events: list[Event]) -> int:
        return sum(not isinstance(event, End) or event.status != "crashed" for event in events)

    [first, *_] = stored
    unfinished = recorded(first.events) < len(first.events)
    same_source = (first.writer, first.session) == (IMPORTED, batch.session)
    return same_source and unfinished and recorded(batch.events) > recorded(first.events)
