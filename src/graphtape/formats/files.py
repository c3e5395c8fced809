"""Which formats there are, and the files that they are read from and written to."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from graphtape.analysis.run import Run
from graphtape.errors import GraphtapeError, UsageError
from graphtape.formats import html, tape
from graphtape.formats.agenttrace.history import is_history, read_history
from graphtape.formats.agenttrace.reading import is_agenttrace, read_agenttrace
from graphtape.formats.agenttrace.writing import write_agenttrace
from graphtape.formats.compression import expanded
from graphtape.formats.events.lines import Line, is_events, read_lines
from graphtape.formats.events.reading import runs_in
from graphtape.formats.events.writing import write_events
from graphtape.formats.otlp.reading import is_otlp, read_otlp
from graphtape.formats.otlp.receiving import import_traces
from graphtape.formats.otlp.writing import write_otlp
from graphtape.store.importing import Imported
from graphtape.store.preparing import Prepared, prepare
from graphtape.store.store import Store
from graphtape.tape.files import open_private

T = TypeVar("T")


class Exporter(NamedTuple):
    suffix: str
    write: Callable[[Store, Run], bytes]


EXPORTERS = {
    "agenttrace": Exporter(".json", write_agenttrace),
    "events": Exporter(".jsonl", write_events),
    "html": Exporter(".html", html.write_html),
    "otlp": Exporter(".otlp.jsonl", write_otlp),
    "tape": Exporter(".tape", tape.write_tape),
}
_FORMATS = (
    "a graphtape tape, OTLP JSON, events as JSON Lines, an AgentTrace or a graphsight history"
)
_GZIP = b"\x1f\x8b"
_MOST_EXPANDED = 2**30


@dataclass
class _Found:
    runs: list[Prepared] = field(default_factory=list)
    # A run in these two formats may be spread over several files.
    trace_parts: list[Prepared] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)

    def read(self, data: bytes) -> bool:
        """Whether it is in a format that can be imported."""
        if data.startswith(_GZIP):
            data = expanded(data, "gzip", _MOST_EXPANDED)
        if tape.is_tape(data):
            self.runs += map(prepare, _some(tape.read_tape(data)))
        elif is_events(data):
            self.lines += read_lines(data)
        elif is_otlp(data):
            self.trace_parts += _some(read_otlp(data))
        elif is_agenttrace(data):
            self.runs += map(prepare, _some(read_agenttrace(data)))
        elif is_history(data):
            self.runs += map(prepare, _some(read_history(data)))
        else:
            return False
        return True


def _some(runs: list[T]) -> list[T]:
    if not runs:
        raise GraphtapeError("it holds no runs")
    return runs


def import_files(
    store: Store, paths: Sequence[Path], skipped: Callable[[Path], None] = lambda path: None
) -> list[Imported]:
    """Formats are told apart by content. If any file is refused, nothing is imported.

    A file in a folder that is in none of the formats is not refused, but `skipped`.
    """
    found = _Found()
    for path in paths:
        if path.is_dir():
            _read_folder(found, path, skipped)
            continue
        with _explained(f"can't import {path}"):
            if not (data := path.read_bytes()):
                raise GraphtapeError("it is empty")
            if not found.read(data):
                raise GraphtapeError(f"it is not {_FORMATS}")
    with _explained("can't import the events"):
        found.runs += map(prepare, runs_in(found.lines))
    return store.add_prepared(found.runs) + import_traces(store, found.trace_parts)


def _read_folder(found: _Found, folder: Path, skipped: Callable[[Path], None]) -> None:
    with _explained(f"can't import {folder}"):
        files = sorted(_files_in(folder))
    has_any = False
    for path in files:
        with _explained(f"can't import {path}"):
            if found.read(path.read_bytes()):
                has_any = True
            else:
                skipped(path)
    if not has_any:
        raise GraphtapeError(f"can't import {folder}: no file in it is {_FORMATS}")


def _files_in(folder: Path) -> Iterator[Path]:
    """Hidden ones are left out, such as a store with its live tapes. Links to folders are too."""
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _files_in(path)


def exporter_for(format: str | None, output: Path | None) -> Exporter:
    """With no format named, the output's suffix decides."""
    if format is None:
        file_name = output.name.lower() if output else ""
        fitting = (name for name, each in EXPORTERS.items() if file_name.endswith(each.suffix))
        format = max(fitting, key=lambda name: len(EXPORTERS[name].suffix), default=None)
    if format not in EXPORTERS:
        problem = "name a format" if format is None else f"{format!r} is not a format"
        raise UsageError(f"{problem}: --format {'|'.join(EXPORTERS)}")
    return EXPORTERS[format]


def write_file(path: Path, data: bytes) -> None:
    """Private like the store that it came from, and never left half written."""
    with _explained(f"can't write {path}"):
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return
        target = path.resolve()
        draft = target.with_name(f".graphtape-{os.urandom(4).hex()}")
        try:
            with open(draft, "xb", opener=open_private) as file:
                file.write(data)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GraphtapeError(f"{action}: {error.strerror or error}") from None
    except GraphtapeError as error:
        raise GraphtapeError(f"{action}: {error}") from None
