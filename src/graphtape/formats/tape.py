"""The portable tape: one run's events with every value that they refer to."""

import zstandard
from msgspec.structs import replace

from graphtape.analysis.run import Run
from graphtape.errors import GraphtapeError
from graphtape.model.events import Begin, Event
from graphtape.model.traced import missing_root
from graphtape.store.preparing import ForeignRun
from graphtape.store.store import Store
from graphtape.tape.foreign import ForeignValues
from graphtape.tape.frames import HEADER, Damage, Frame, check_header, encode_frame, read_frames
from graphtape.tape.wire import digest_of

_MOST_EXPANDED = 2**29
_START = HEADER[:10]
"""Enough to know a tape whose line ends were changed in transit, or whose version is newer."""


def write_tape(store: Store, *runs: Run) -> bytes:
    """As a file holds it. Readers take both this and the plain form."""
    tape = plain_tape(store, *runs)
    if len(tape) > _MOST_EXPANDED:
        return tape
    return zstandard.ZstdCompressor(level=9, write_checksum=True).compress(tape)


def plain_tape(store: Store, *runs: Run) -> bytes:
    recorded, values = store.events([run.id for run in runs])
    frames: list[Frame] = []
    for run in runs:
        events = recorded.get(run.id, [])
        session = None if run.session_id == run.id else run.session_id
        # The root comes last, so that a file cut between two frames is seen to lack it.
        ordered = sorted([*events, *missing_root(events)], key=_is_root)
        frames += [Frame(run.id, session, event, {}) for event in ordered]
    if frames:
        frames[0].values = values
    return HEADER + b"".join(map(encode_frame, frames))


def _expanded(data: bytes) -> bytes:
    if not data.startswith(zstandard.FRAME_HEADER):
        return data
    try:
        size = zstandard.frame_content_size(data)
        if size > _MOST_EXPANDED:
            raise GraphtapeError(f"it expands to more than {_MOST_EXPANDED // 2**20} MB")
        # What was compressed from a pipe does not state its size, and stops at the bound.
        tape = zstandard.ZstdDecompressor().decompress(data, _MOST_EXPANDED, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise GraphtapeError(f"it is cut short, damaged or too large ({error})") from None
    if not tape.startswith(_START):
        raise GraphtapeError("it is compressed, but what it holds is not a graphtape tape")
    return tape


def is_tape(data: bytes) -> bool:
    return data.startswith((_START, zstandard.FRAME_HEADER))


def checked_frames(data: bytes) -> tuple[list[Frame], dict[bytes, bytes]]:
    """The frames of a tape that is whole, and the values in them."""
    frames = _frames(_expanded(data))
    values = {digest: value for frame in frames for digest, value in frame.values.items()}
    if any(digest != digest_of(value) for digest, value in values.items()):
        raise GraphtapeError("it is damaged: a value does not match its digest")
    rooted = {frame.run for frame in frames if _is_root(frame.event)}
    if cut := {frame.run for frame in frames} - rooted:
        raise GraphtapeError(f"it is incomplete: the start of run {min(cut)[:8]} is missing")
    return frames, values


def read_tape(data: bytes) -> list[ForeignRun]:
    data = _expanded(data)
    frames, values = checked_frames(data)
    read = ForeignValues(values, len(data)).read
    events: dict[str, list[Event]] = {}
    sessions: dict[str, str | None] = {}
    for frame in frames:
        content = {key: read(value) for key, value in frame.event.content.items()}
        events.setdefault(frame.run, []).append(replace(frame.event, content=content))
        sessions[frame.run] = frame.session or sessions.get(frame.run)
    return [ForeignRun(run_id, sessions[run_id], events[run_id]) for run_id in events]


def _is_root(event: Event) -> bool:
    return isinstance(event, Begin) and event.parent is None


def _frames(data: bytes) -> list[Frame]:
    if len(data) >= len(HEADER) and not data.startswith(HEADER[:-2]):
        raise GraphtapeError("it is damaged: its line ends were changed, as if it were text")
    check_header(data)
    frames, reached = [], len(HEADER)
    for item, end in read_frames(data, reached, finished=True):
        if isinstance(item, Damage):
            raise GraphtapeError(f"it is damaged from byte {item.start:,} to {item.end:,}")
        frames.append(item)
        reached = end
    if reached < len(data):
        raise GraphtapeError(f"it is cut short or damaged after byte {reached:,}")
    return frames
