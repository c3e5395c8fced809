"""Deletes runs so that their content is in no file of graphtape's afterwards."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from graphtape.errors import GraphtapeError
from graphtape.model.events import Begin
from graphtape.store.archive import Archive, ValueSource, is_local, packed
from graphtape.store.database import Database, Pack, Sql
from graphtape.store.reader import unfinished
from graphtape.tape.files import ERASED_SUFFIX, list_tapes, open_private
from graphtape.tape.frames import HEADER
from graphtape.tape.references import values_needed

_ZEROS = bytes(2**20)
_SCOPES_AT_ONCE = 2000


def warn_writers(directory: Path) -> None:
    """From their next run on, live writers write again whatever they refer to."""
    for name in list_tapes(directory):
        with open(name.path(directory).with_suffix(ERASED_SUFFIX), "w", opener=open_private):
            pass


def erase(database: Database, run_ids: Sequence[str]) -> None:
    """Call in a transaction, and give the space back after it."""
    chosen = [[*run_ids, *_strays(database)]]
    scopes = database.column("SELECT DISTINCT scope FROM batches WHERE run IN ?", chosen)
    _refuse_if_running(database, scopes)
    # The rows go last: where there are no transactions, a deletion that stops can be asked again.
    sharing = database.rows(
        "SELECT DISTINCT scope, run FROM batches WHERE scope IN ? AND run NOT IN ? ORDER BY scope",
        [scopes, *chosen],
    )
    staying: dict[int, list[str]] = {}
    for scope, run_id in sharing:
        staying.setdefault(scope, []).append(run_id)
    database.replace_packs([scope for scope in scopes if scope not in staying], [])
    shared = list(staying)
    for start in range(0, len(shared), _SCOPES_AT_ONCE):
        some = {scope: staying[scope] for scope in shared[start : start + _SCOPES_AT_ONCE]}
        database.replace_packs(some, list(_still_needed(database, some)))
    database.delete("batches", Sql("run IN ?", chosen))
    database.delete("visits", Sql("run IN ?", chosen))
    database.delete("links", Sql("run IN ? OR resumes IN ?", chosen * 2))
    database.remove_runs(chosen[0])


def _strays(database: Database) -> list[str]:
    """Events that came for a run after it was deleted belong to nothing that can be named."""
    if not database.excludes_writers:
        # Another server may be about to derive their rows.
        return []
    archive = Archive(database)
    rowless = database.column(
        "SELECT DISTINCT run FROM batches WHERE run NOT IN (SELECT id FROM run_rows)"
    )
    return [
        run_id
        for run_id in rowless
        if not any(type(e) is Begin for batch in archive.batches(run_id) for e in batch.events)
    ]


def _refuse_if_running(database: Database, scopes: list[int]) -> None:
    """A run under way may yet refer to any value that its session has written.

    One on another machine is asked to send those again, and may never be heard from.
    """
    ids = [run_id for run_id, writers in unfinished(database) if any(map(is_local, writers))]
    running = database.column(
        "SELECT run FROM batches WHERE run IN ? AND scope IN ? LIMIT 1", [ids, scopes]
    )
    if running:
        raise GraphtapeError(
            f"nothing was deleted: run {running[0][:8]} of the same session is still running"
        )


def _still_needed(database: Database, runs_by_scope: dict[int, list[str]]) -> Iterator[Pack]:
    archive, packs = Archive(database), database.packs_for(runs_by_scope)
    for scope, run_ids in runs_by_scope.items():
        batches = (batch for each in archive.stored(run_ids).values() for batch in each)
        events = (event for batch in batches if batch.scope == scope for event in batch.events)
        yield from packed({scope: values_needed(events, ValueSource(archive, [scope], packs))})


def blank_ingested_tapes(database: Database, directory: Path) -> None:
    """A live tape can't be removed, but what the store has taken from it can be overwritten."""
    for name, offset in database.rows("SELECT name, offset FROM tapes"):
        try:
            with open(directory / "tapes" / name, "r+b") as tape:
                tape.seek(len(HEADER))
                while (left := offset - tape.tell()) > 0:
                    tape.write(_ZEROS[:left])
        except FileNotFoundError:
            continue
