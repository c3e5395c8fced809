"""The questions that the store answers."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from graphtape.analysis.cost import price_list_stamp
from graphtape.analysis.run import Run
from graphtape.analysis.session import Session
from graphtape.errors import GraphtapeError, NotFoundError, UsageError
from graphtape.model.span import Span
from graphtape.model.summary import Summary
from graphtape.store.archive import Archive
from graphtape.store.database import FILE_NAME, Database
from graphtape.store.derive import RUN_COLUMNS, Reader, refresh
from graphtape.store.erase import erase
from graphtape.store.filters import Filters, storable
from graphtape.store.importing import Imported, add_runs, merge_runs, receive_frames
from graphtape.store.ingest import ingest
from graphtape.store.preparing import IMPORTED, ForeignRun, Prepared, prepare
from graphtape.tape.files import make_directory
from graphtape.tape.frames import Frame

logger = logging.getLogger("graphtape")

_RESUMED_BY = "SELECT id FROM runs AS later WHERE later.resumes = runs.id ORDER BY started_us"
_SELECT = f"SELECT {', '.join(RUN_COLUMNS)}, ({_RESUMED_BY}), price_list FROM runs"


class Store:
    def __init__(self, directory: Path) -> None:
        """Only reading never creates the directory: without one, the store is empty."""
        self.directory = directory
        self.unreadable: dict[Path, str] = {}
        self._open()

    def catch_up(self) -> None:
        """Ingests what has been recorded since the last call."""
        # A viewer stays open while the directory is made, or removed and made again.
        if self._inode is None or self._inode != self._inode_on_disk():
            self._open()
        if self._inode is None:
            return
        unreadable = ingest(self.database, self.directory)
        for path in unreadable.keys() - self.unreadable.keys():
            logger.warning("graphtape: left %s alone: %s", path, unreadable[path])
        self.unreadable = unreadable

    def add(self, runs: Iterable[ForeignRun]) -> list[Imported]:
        """Scrubs and stores runs from elsewhere: all of them, or none if one is refused."""
        return self.add_prepared([prepare(run) for run in runs])

    def add_prepared(self, prepared: Sequence[Prepared]) -> list[Imported]:
        try:
            make_directory(self.directory)
        except OSError as error:
            raise GraphtapeError(f"can't make {self.directory}: {error.strerror}") from None
        self.catch_up()
        return add_runs(self.database, prepared)

    def merge(self, prepared: Sequence[Prepared]) -> None:
        """Adds events to runs that may exist already, leaving out those that they have."""
        self.add_prepared([])
        merge_runs(self.database, prepared)

    def receive(self, writer: str, frames: Iterable[Frame], *, gone: bool = False) -> set[str]:
        """Stores part of another machine's tape. Returns the sessions that lack values."""
        self.add_prepared([])
        return receive_frames(self.database, writer, frames, gone)

    def revision(self, run_id: str | None = None) -> str:
        """Changes when the run does or, with no run given, when anything in the store does."""
        if run_id is None:
            query = "SELECT data_version, total_changes(), ? FROM pragma_data_version"
            [row] = self.database.rows(query, (self._inode,))
        else:
            query = "SELECT count(*), max(id), sum(length(events)) FROM batches WHERE run = ?"
            [row] = self.database.rows(query, (run_id,))
        return "-".join(map(str, row))

    def runs(self, filters: Filters, limit: int | None = None, offset: int = 0) -> list[Run]:
        """Newest first."""
        if limit is not None and limit < 0:
            raise UsageError("the limit can't be negative")
        where, parameters = filters.where()
        bound = -1 if limit is None else min(limit, 2**62)
        clauses = f"{where} ORDER BY started_us DESC LIMIT ? OFFSET ?"
        return self._select(clauses, [*parameters, bound, min(offset, 2**62)])

    def facets(self) -> dict[str, list[str]]:
        """The agents and environments that there are to filter by."""
        query = "SELECT DISTINCT {0} FROM runs WHERE {0} IS NOT NULL ORDER BY 1 LIMIT 500"
        columns = {"agents": "name", "environments": "environment"}
        return {key: self.database.column(query.format(name)) for key, name in columns.items()}

    def count_by_status(self, filters: Filters) -> dict[str, int]:
        where, parameters = filters.where()
        query = f"SELECT status, count(*) FROM runs WHERE {where} GROUP BY 1 ORDER BY 2 DESC"
        return dict(self.database.rows(query, parameters))

    def run(self, reference: str) -> Run:
        """By id, a unique prefix of one, or `last`."""
        if reference == "last":
            found = self.runs(Filters(), 1)
            if not found:
                raise NotFoundError(f"no runs in {self.directory}; `graphtape doctor` may say why")
            return found[0]
        prefix = storable(reference.lower())
        found = self._select("id >= ? AND id < ? ORDER BY id LIMIT 5", [prefix, prefix + "~"])
        if not found or not prefix:
            raise NotFoundError(f"no run {reference!r} in {self.directory}")
        if len(found) > 1:
            some = ", ".join(run.id[: len(prefix) + 8] for run in found)
            raise NotFoundError(f"{reference!r} starts several runs' ids: {some}")
        return found[0]

    def is_imported(self, run_id: str) -> bool:
        return any(batch.writer == IMPORTED for batch in Archive(self.database).batches(run_id))

    def session(self, session_id: str) -> Session:
        runs = self.runs(Filters(session=session_id))
        if not runs:
            raise NotFoundError(f"no session {session_id!r} in {self.directory}")
        return Session(runs[0].session_id, runs[::-1])

    def sessions(self, limit: int | None = None, offset: int = 0) -> list[Session]:
        """The most recently active first."""
        ids = self.database.column(
            "SELECT session_id FROM runs GROUP BY 1 ORDER BY max(started_us) DESC LIMIT ? OFFSET ?",
            (-1 if limit is None else min(limit, 2**62), offset),
        )
        return [self.session(session_id) for session_id in ids]

    def count_sessions(self) -> int:
        return int(self.database.column("SELECT count(DISTINCT session_id) FROM runs")[0])

    def delete(self, run_ids: Sequence[str]) -> None:
        erase(self.database, self.directory, run_ids)

    def rebuild(self) -> None:
        """Makes the derived tables again from the events."""
        with self.database.transaction():
            for table in ("runs", "visits", "unfinished"):
                self.database.rows(f"DELETE FROM {table}")
            self._refresh(
                self.database.column("SELECT run FROM batches GROUP BY 1 ORDER BY min(id)")
            )

    def _open(self) -> None:
        exists = (self.directory / FILE_NAME).exists() or (self.directory / "tapes").is_dir()
        self.database = Database(self.directory if exists else None)
        self._inode = self._inode_on_disk() if exists else None

    def _inode_on_disk(self) -> int | None:
        try:
            return (self.directory / FILE_NAME).stat().st_ino
        except OSError:
            return None

    def _refresh(self, run_ids: list[str]) -> None:
        reader = Reader(Archive(self.database))
        for run_id in run_ids:
            refresh(self.database, reader, run_id)

    def _select(self, clauses: str, parameters: list[Any]) -> list[Run]:
        query = f"{_SELECT} WHERE {clauses}"
        rows = self.database.rows(query, parameters)
        # Costs follow the installed price list, so that a model priced later gets its price.
        if stale := [row[0] for row in rows if row[-1] != price_list_stamp()]:
            with self.database.transaction():
                self._refresh(stale)
            rows = self.database.rows(query, parameters)
        reader = Reader(Archive(self.database))

        def spans_of(run_id: str) -> list[Span]:
            spans = reader.tree(reader.archive.batches(run_id)).spans
            if not spans:
                raise NotFoundError(f"run {run_id[:8]} has been deleted")
            return spans

        return [Run(_summary(row), spans_of) for row in rows]


def _summary(row: Sequence[Any]) -> Summary:
    fields = dict(zip([*RUN_COLUMNS, "resumed_by"], row, strict=False))
    fields["usage"] = fields["usage"] and msgspec.msgpack.decode(fields["usage"])
    fields["is_edit"] = bool(fields["is_edit"])
    return Summary(**fields)
