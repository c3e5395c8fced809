"""Takes in runs that were not recorded here. Every importer goes through `Store.add`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphtape.model.events import End, Event
from graphtape.store.archive import Archive, Batch, ValueSource
from graphtape.store.database import Database
from graphtape.store.derive import Reader, open_spans, refresh
from graphtape.store.preparing import IMPORTED, Prepared
from graphtape.tape.frames import Frame
from graphtape.tape.references import values_needed
from graphtape.tape.wire import pack

SHIPPED = "shipped:"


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


def merge_runs(database: Database, runs: Sequence[Prepared]) -> None:
    archive = Archive(database)
    with database.transaction():
        for batch, values in runs:
            stored = {pack(e) for each in archive.batches(batch.run) for e in each.events}
            archive.add_values(batch.scope, values)
            if events := [event for event in batch.events if pack(event) not in stored]:
                archive.add_batch(batch._replace(events=events))
                refresh(database, Reader(archive), batch.run)


def receive_frames(
    database: Database, writer: str, frames: Iterable[Frame], gone: bool
) -> set[str]:
    writer = SHIPPED + writer
    runs: dict[tuple[str, str | None], Prepared] = {}
    for frame in frames:
        batch = Batch(frame.run, frame.session, writer, [])
        batch, values = runs.setdefault((frame.run, frame.session), Prepared(batch, {}))
        batch.events.append(frame.event)
        values.update(frame.values)
    merge_runs(database, list(runs.values()))
    archive = Archive(database)
    query = "SELECT run FROM unfinished WHERE writer = ?"
    for run_id in database.column(query, (writer,)) if gone else ():
        batches = archive.batches(run_id)
        last = [batch for batch in batches if batch.writer == writer][-1]
        at = last.events[-1].at
        ends = [End(span, at, {}, {}, "crashed") for span in open_spans(batches, writer)]
        merge_runs(database, [Prepared(last._replace(events=[*ends]), {})])
    return {batch.session or batch.run for batch, _ in runs.values() if _lacks(archive, batch)}


def _lacks(archive: Archive, batch: Batch) -> bool:
    source, asked = ValueSource(archive, [batch.scope]), set()

    def fetch(digest: bytes) -> bytes | None:
        asked.add(digest)
        return source(digest)

    return len(values_needed(batch.events, fetch)) < len(asked)


def _continues(batch: Batch, stored: list[Batch]) -> bool:
    """A later export of a run replaces one that was made while it was still running."""

    def recorded(events: list[Event]) -> int:
        return sum(not isinstance(event, End) or event.status != "crashed" for event in events)

    [first, *_] = stored
    unfinished = recorded(first.events) < len(first.events)
    same_source = (first.writer, first.session) == (IMPORTED, batch.session)
    return same_source and unfinished and recorded(batch.events) > recorded(first.events)
