"""Which formats there are, and the files that they are read from and written to."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from graphtape.analysis.run import Run
from graphtape.errors import GraphtapeError, UsageError
from graphtape.formats import html, tape
from graphtape.formats.agenttrace.history import is_history, read_history
from graphtape.formats.agenttrace.reading import is_agenttrace, read_agenttrace
from graphtape.formats.agenttrace.writing import write_agenttrace
from graphtape.store.importing import Imported
from graphtape.store.preparing import ForeignRun, Prepared, prepare
from graphtape.store.store import Store
from graphtape.tape.files import open_private


class Importer(NamedTuple):
    description: str
    recognises: Callable[[bytes], bool]
    read: Callable[[bytes], list[ForeignRun]]
    """Raises GraphtapeError with the cause, worded to follow "can't import FILE: "."""


class Exporter(NamedTuple):
    suffix: str
    write: Callable[[Store, Run], bytes]


IMPORTERS = [
    Importer("a graphtape tape", tape.is_tape, tape.read_tape),
    Importer("an AgentTrace", is_agenttrace, read_agenttrace),
    Importer("a graphsight history file", is_history, read_history),
]
EXPORTERS = {
    "agenttrace": Exporter(".json", write_agenttrace),
    "tape": Exporter(".tape", tape.write_tape),
    "html": Exporter(".html", html.write_html),
}


def import_files(store: Store, paths: Sequence[Path]) -> list[Imported]:
    """Formats are told apart by content. If any file is refused, nothing is imported."""
    prepared: list[Prepared] = []
    for path in paths:
        with _explained(f"can't import {path}"):
            prepared += map(prepare, _read(path.read_bytes()))
    return store.add_prepared(prepared)


def exporter_for(format: str | None, output: Path | None) -> Exporter:
    """With no format named, the output's suffix decides."""
    if format is None:
        suffix = output.suffix.lower() if output else None
        format = next((name for name, each in EXPORTERS.items() if each.suffix == suffix), None)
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


def _read(data: bytes) -> list[ForeignRun]:
    if not data:
        raise GraphtapeError("it is empty")
    for importer in IMPORTERS:
        if importer.recognises(data):
            if runs := importer.read(data):
                return runs
            raise GraphtapeError("it holds no runs")
    raise GraphtapeError(f"it is not {' or '.join(each.description for each in IMPORTERS)}")


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GraphtapeError(f"{action}: {error.strerror or error}") from None
    except GraphtapeError as error:
        raise GraphtapeError(f"{action}: {error}") from None
