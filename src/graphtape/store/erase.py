"""Deletes runs so that their content is in no file of graphtape's afterwards."""

import logging
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import msgpack

from graphtape.errors import GraphtapeError
from graphtape.model.events import Begin
from graphtape.store.archive import Archive, ValueSource, decompress, is_local, packed
from graphtape.store.database import Database, Pack, Sql
from graphtape.store.reader import unfinished
from graphtape.tape.files import ERASED_SUFFIX, is_live, list_tapes, open_private, try_lock
from graphtape.tape.frames import HEADER
from graphtape.tape.references import values_needed

_ZEROS = bytes(2**20)
_SCOPES_AT_ONCE = 2000
_UNFINISHED = "erasing-"
"""Starts the name of a file that is there from a deletion's commit until its content is gone."""

logger = logging.getLogger("graphtape")


def erase_here(database: Database, directory: Path, run_ids: Sequence[str]) -> None:
    """For the store in `directory`. Once the rows are gone, nobody can ask for this again."""
    mark = directory / (_UNFINISHED + os.urandom(8).hex())
    with ExitStack() as held:
        with database.transaction():
            erase(database, run_ids)
            blank_ingested_tapes(database, directory)
            if directory.is_dir():
                try_lock(held.enter_context(open(mark, "wb", opener=open_private)).fileno())
        try:
            database.give_space_back()
        except GraphtapeError as error:
            raise GraphtapeError(f"{error}. {_not_yet(database)}") from None
    mark.unlink(missing_ok=True)


def finish_erasing(database: Database, directory: Path) -> None:
    """Goes on with deletions that were killed, or ran out of space. Reading need not wait."""
    marks = [mark for mark in directory.glob(f"{_UNFINISHED}*") if not is_live(mark)]
    if not marks:
        return
    with suppress(GraphtapeError, OSError):
        # A try that can't succeed would fill the disk under whoever is recording.
        if shutil.disk_usage(directory).free > 2 * os.path.getsize(database.location):
            database.give_space_back()
            for mark in marks:
                mark.unlink(missing_ok=True)
            return
    logger.warning("graphtape: %s", _not_yet(database))


def _not_yet(database: Database) -> str:
    return (
        f"Deleted runs are no longer listed, but their content is still in {database.location}."
        " The next command erases it, given free space of twice that file's size"
    )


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
    for start in range(0, len(scopes), _SCOPES_AT_ONCE):
        some = scopes[start : start + _SCOPES_AT_ONCE]
        removed = database.replace_packs(some, _needed(database, some, chosen[0]))
        if removed:
            # Uploads that came meanwhile have been acknowledged, and rely on what was there.
            database.put_packs(_needed(database, some, chosen[0], removed))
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


def _needed(
    database: Database, scopes: list[int], going: list[str], removed: Sequence[Pack] = ()
) -> list[Pack]:
    """The values of the runs that stay; or, of those, the ones that only `removed` holds."""
    archive, packs = Archive(database), database.packs_for(scopes)
    query = "SELECT DISTINCT scope, run FROM batches WHERE scope IN ? AND run NOT IN ?"
    staying: dict[int, list[str]] = {}
    for scope, run_id in database.rows(query, [scopes, going]):
        staying.setdefault(scope, []).append(run_id)
    former: dict[int, list[Pack]] = {}
    for each in removed:
        former.setdefault(each.scope, []).append(each)
    needed: list[Pack] = []
    for scope, run_ids in staying.items():
        batches = (batch for each in archive.stored(run_ids).values() for batch in each)
        events = (event for batch in batches if batch.scope == scope for event in batch.events)
        at_hand = {scope: _unpacked(former.get(scope, ()))}
        values = values_needed(events, ValueSource(archive, [scope], packs, at_hand))
        for digest in packs.known(scope, values) if removed else ():
            del values[digest]
        needed += packed({scope: values})
    return needed


def _unpacked(packs: Iterable[Pack]) -> dict[bytes, bytes]:
    return {k: v for each in packs for k, v in msgpack.decode(decompress(each.data)).items()}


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
