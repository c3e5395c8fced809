"""Scrubs, encodes and checks runs that were not recorded here, without touching the store."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from graphtape.analysis.run import Run
from graphtape.analysis.summarize import annotate, summarize
from graphtape.errors import GraphtapeError
from graphtape.model.events import Begin, End, Event, Note
from graphtape.model.fold import fold
from graphtape.model.shapes import check_shapes
from graphtape.record.output import current_scrubber
from graphtape.store.archive import Batch
from graphtape.store.derive import open_spans
from graphtape.tape.foreign import ForeignSnapshot
from graphtape.tape.memory import Memory
from graphtape.tape.values import Values
from graphtape.tape.wire import pack

IMPORTED = "imported"
_RUN_ID = re.compile(r"[0-9a-f]{32}")
_YEAR_9000 = 221_845_392_000_000_000


class ForeignRun(NamedTuple):
    id: str
    """32 hex digits. The same source must give the same id, so that it is imported once."""
    session: str | None
    events: Sequence[Event]
    """Their `content` holds plain Python values, not encoded ones."""


class Prepared(NamedTuple):
    batch: Batch
    values: dict[bytes, bytes]


def prepare(run: ForeignRun) -> Prepared:
    """Scrubs, encodes and checks a run, without touching the store."""
    if not _RUN_ID.fullmatch(run.id):
        raise GraphtapeError(f"{run.id[:40]!r} is not a run id")
    scrubber = current_scrubber()
    scrubber.notice_environment()
    snapshot = ForeignSnapshot(Memory(scrubber, set()))
    session = scrubber.label(run.session) if run.session else None
    try:
        scrubbed = pack([_scrubbed(event, snapshot) for event in run.events])
        batch = Batch(run.id, session, IMPORTED, msgspec.msgpack.decode(scrubbed, type=list[Event]))
        _end_open_spans(batch)
        _rehearse(batch, snapshot.memory.unwritten)
    except GraphtapeError:
        raise
    except Exception as error:
        # Whatever breaks a reader now would break every listing once the run was stored.
        cause = f"{type(error).__name__}: {error}"[:200]
        raise GraphtapeError(f"run {run.id[:8]} is malformed ({cause})") from error
    return Prepared(batch, snapshot.memory.unwritten)


def _scrubbed(event: Event, snapshot: ForeignSnapshot) -> Event:
    if not 0 <= event.at < _YEAR_9000:
        raise GraphtapeError(f"the time of span {event.span[:40]} is out of range: {event.at}")
    check_shapes(event.span, event.facts, event.facts.get)
    scrubber = snapshot.memory.scrubber
    # Facts are JSON, and the scrubber reads nothing else.
    facts = scrubber.facts(json.loads(json.dumps(event.facts, allow_nan=False)))
    content = snapshot.content(event.content)
    event = replace(event, span=scrubber.name(event.span), facts=facts, content=content)
    if isinstance(event, Begin):
        event.name = scrubber.name(event.name)
        event.parent = event.parent and scrubber.name(event.parent)
    elif isinstance(event, Note):
        event.kind = scrubber.name(event.kind)
    elif event.status == "running":
        event.status = "crashed"
    return event


def _end_open_spans(batch: Batch) -> None:
    """No process here will ever end them."""
    last = max((event.at for event in batch.events), default=0)
    batch.events.extend(
        End(span, last, {}, {}, "crashed") for span in open_spans([batch], IMPORTED)
    )


def _rehearse(batch: Batch, values: dict[bytes, bytes]) -> None:
    """Reads the run as the store and the commands will."""
    tree = fold(batch.events, Values(values.get).resolve)
    if not tree.spans:
        raise GraphtapeError(f"run {batch.run[:8]} has no spans")
    for span in tree.spans:
        for details in (span, *span.notes):
            check_shapes(span.id, details.content, details.get)
    annotate(tree)
    summary = summarize(batch.run, batch.session or batch.run, tree)
    Run(summary, lambda _: tree.spans).to_dict()
