"""Moves events from tapes into the store.

Each step reads its offsets, stores the events and moves the offsets in one transaction, so any
number of processes may ingest at once, and any of them may be killed.
"""

import logging
import mmap
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from graphtape.errors import GraphtapeError
from graphtape.model.events import End
from graphtape.store.archive import Archive, Batch, scope_of
from graphtape.store.database import Database
from graphtape.store.derive import Reader, open_spans, refresh
from graphtape.tape.files import ERASED_SUFFIX, TapeName, is_live, list_tapes, try_lock
from graphtape.tape.frames import HEADER, Damage, Frame, check_header, read_frames

STEP_BYTES = 16 * 2**20

logger = logging.getLogger("graphtape")


def ingest(database: Database, directory: Path) -> dict[Path, str]:
    """Takes in what the tapes hold now. Returns those that can't be read, with the reason."""
    offsets = dict(database.rows("SELECT name, offset FROM tapes"))
    waiting = {
        name: size
        for name in list_tapes(directory)
        if (size := _size_if_waiting(name.path(directory), offsets))
    }
    unreadable: dict[Path, str] = {}
    abandoned = _abandoned_writers(database, directory)
    while waiting or abandoned:
        step = _Step(database, directory, unreadable)
        with database.transaction():
            for name, size in list(waiting.items()):
                if step.room > 0 and step.read(name, size):
                    del waiting[name]
            step.store()
            if not waiting:
                step.mark_crashes(_abandoned_writers(database, directory, step.emptied))
                abandoned = []
        step.remove_emptied_tapes()
    return unreadable


def _size_if_waiting(path: Path, offsets: dict[str, int]) -> int:
    """Spares the common case, a live tape with nothing new, from taking the write lock."""
    try:
        size = path.stat().st_size
    except FileNotFoundError:
        return 0
    return size if size and (size != offsets.get(path.name) or not is_live(path)) else 0


def _abandoned_writers(
    database: Database, directory: Path, emptied: Collection[TapeName] = ()
) -> list[str]:
    """Writers with open spans and no tape left. A live one makes its next tape before closing."""
    writers = database.column("SELECT DISTINCT writer FROM unfinished WHERE instr(writer, ':') = 0")
    tapes = [name for name in list_tapes(directory) if name not in emptied] if writers else []
    with_tapes = {name.writer for name in tapes if not _never_began(name.path(directory))}
    return [writer for writer in writers if writer not in with_tapes]


def _never_began(tape: Path) -> bool:
    """A full disk can leave a tape without its header, which must not pass for a live writer."""
    try:
        return tape.stat().st_size < len(HEADER)
    except FileNotFoundError:
        return False


class _Step:
    def __init__(self, database: Database, directory: Path, unreadable: dict[Path, str]) -> None:
        self._database, self._directory, self._unreadable = database, directory, unreadable
        self._archive = Archive(database)
        self._batches: dict[tuple[str, str | None, str], Batch] = {}
        self._values: dict[str, dict[bytes, bytes]] = {}
        self.room = STEP_BYTES
        self.emptied: set[TapeName] = set()

    def read(self, name: TapeName, size: int) -> bool:
        """Whether the tape is done with for now: a busy writer must not keep ingest going."""
        path = name.path(self._directory)
        try:
            with open(path, "rb") as file:
                finished = try_lock(file.fileno(), shared=True)
                header = file.read(len(HEADER))
                if len(header) < len(HEADER) and HEADER.startswith(header):
                    return True
                check_header(header)
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as tape:
                    offset, at_end = self._read_frames(name, path.name, tape, finished)
        except FileNotFoundError:
            return True
        except (GraphtapeError, OSError) as error:
            self._unreadable[path] = str(error)
            return True
        self._database.rows("INSERT OR REPLACE INTO tapes VALUES (?, ?)", (path.name, offset))
        if finished and at_end:
            self.emptied.add(name)
        return at_end or (not finished and offset >= size)

    def _read_frames(
        self, name: TapeName, file_name: str, tape: mmap.mmap, finished: bool
    ) -> tuple[int, bool]:
        stored = self._database.column("SELECT offset FROM tapes WHERE name = ?", (file_name,))
        offset: int = stored[0] if stored else len(HEADER)
        for item, end in read_frames(tape, offset, finished=finished):
            if isinstance(item, Damage):
                self._report(file_name, item)
            else:
                self._collect(item, name.writer)
            self.room -= end - offset
            offset = end
            if self.room <= 0:
                return offset, False
        return offset, True

    def _collect(self, frame: Frame, writer: str) -> None:
        key = (frame.run, frame.session, writer)
        if key not in self._batches:
            self._batches[key] = Batch(*key, [])
        self._batches[key].events.append(frame.event)
        if frame.values:
            self._values.setdefault(frame.session or frame.run, {}).update(frame.values)

    def _report(self, file_name: str, damage: Damage) -> None:
        length = damage.end - damage.start
        logger.warning(
            "graphtape: skipped %d damaged bytes at offset %d of %s",
            length,
            damage.start,
            file_name,
        )
        self._database.rows(
            "INSERT INTO damage VALUES (?, ?, ?)", (file_name, damage.start, length)
        )

    def store(self) -> None:
        for session, values in self._values.items():
            self._archive.add_values(scope_of(session), values)
        for batch in self._batches.values():
            self._archive.add_batch(batch)
        reader = Reader(self._archive)
        for run_id in dict.fromkeys(run_id for run_id, _, _ in self._batches):
            refresh(self._database, reader, run_id)

    def mark_crashes(self, writers: list[str]) -> None:
        reader = Reader(self._archive)
        for writer in writers:
            query = "SELECT run FROM unfinished WHERE writer = ?"
            for run_id in self._database.column(query, (writer,)):
                batches = self._archive.batches(run_id)
                last = [batch for batch in batches if batch.writer == writer][-1]
                at = last.events[-1].at
                ends = [End(span, at, {}, {}, "crashed") for span in open_spans(batches, writer)]
                self._archive.add_batch(last._replace(events=[*ends]))
                refresh(self._database, reader, run_id)

    def remove_emptied_tapes(self) -> None:
        """The file goes before its offset does, or another process would read it again."""
        if not self.emptied:
            return
        with self._database.transaction():
            for name in self.emptied:
                path = name.path(self._directory)
                # Windows refuses while another reader has it open; that reader removes it.
                with suppress(PermissionError):
                    path.unlink(missing_ok=True)
                    path.with_suffix(ERASED_SUFFIX).unlink(missing_ok=True)
            _sync_directory(self._directory / "tapes")
            present = {name.path(self._directory).name for name in list_tapes(self._directory)}
            gone = [
                (n,) for n in self._database.column("SELECT name FROM tapes") if n not in present
            ]
            self._database.execute_many("DELETE FROM tapes WHERE name = ?", gone)


def _sync_directory(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
