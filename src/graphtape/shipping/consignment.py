"""Ships one writer's tapes in order, and removes each once the server has all of it."""

import logging
import os
import struct
import time
from collections.abc import Generator
from contextlib import suppress
from io import FileIO
from pathlib import Path

from graphtape.shipping.client import Client
from graphtape.shipping.delivery import Delivery, carrier, encode_frames, frames_in
from graphtape.shipping.outbox import REFUSED, Piece, is_dead, pieces_of, tapes_of
from graphtape.tape.files import (
    ERASED_SUFFIX,
    TapeName,
    is_live,
    make_directory,
    open_private,
    try_process_lock,
)
from graphtape.tape.frames import HEADER, Frame
from graphtape.tape.references import values_needed

_KEPT_SECONDS = 600
"""A live writer's previous tape stays a while, for runs that began on it and are yet to be read."""
_POSITION = struct.Struct("<QQ")
"""The tape's number, and the offset up to which it is acknowledged. Losing it costs a resend."""

logger = logging.getLogger("graphtape")


def ship(
    outbox: Path, writer: str, client: Client, reached: dict[str, tuple[int, int]]
) -> Generator[None, None, None]:
    """Yields now and then, when it is safe to stop. `reached` keeps positions between calls."""
    mark = outbox / "tapes" / f"{writer}.shipped"
    with FileIO(mark, "r+", opener=_open_or_create) as position:
        # Whoever holds the lock is doing the work.
        if not try_process_lock(position.fileno()):
            return
        names = tapes_of(outbox, writer)
        dead = not names or is_dead(outbox, names[0])
        if dead:
            # It may have begun one more just before it died.
            names = tapes_of(outbox, writer)
        saved = _POSITION.unpack(position.read(_POSITION.size).ljust(_POSITION.size, b"\0"))
        number, offset = max(saved, reached.get(writer, saved))
        for name in names:
            tape, final = name.path(outbox), name == names[-1]
            finished = dead or not (final or is_live(tape))
            start = max(offset if name.number == number else 0, len(HEADER))
            for piece in pieces_of(tape, start, finished=finished) if name.number >= number else ():
                gone = dead and final and piece.last
                if piece.encoded or gone:
                    _send(outbox, name, piece, Delivery(client, writer), gone)
                    reached[writer] = name.number, piece.end
                    # An outage may have filled the disk, and only shipping will free it.
                    with suppress(OSError):
                        position.seek(0)
                        position.write(_POSITION.pack(*reached[writer]))
                if not piece.last:
                    yield
            if not finished:
                return
            if dead or name != names[-2] or time.time() - tape.stat().st_mtime > _KEPT_SECONDS:
                tape.unlink(missing_ok=True)
                tape.with_suffix(ERASED_SUFFIX).unlink(missing_ok=True)
    if dead:
        mark.unlink(missing_ok=True)
        reached.pop(writer, None)
        yield


def _send(outbox: Path, name: TapeName, piece: Piece, delivery: Delivery, gone: bool) -> None:
    delivery.send(piece.encoded, gone=gone)
    if delivery.lacking:
        # From its next run on, the writer no longer refers to what the server has deleted.
        with open(name.path(outbox).with_suffix(ERASED_SUFFIX), "w", opener=open_private):
            pass
        missing = _missing_values(outbox, name.writer, frames_in(piece.encoded), delivery.lacking)
        delivery.send(encode_frames(missing))
    if delivery.refused:
        _set_aside(outbox, name, delivery.refused)


def _missing_values(
    outbox: Path, writer: str, frames: list[Frame], sessions: set[str]
) -> list[Frame]:
    """Only those that these frames refer to, so that the rest of what was deleted stays so."""
    values: dict[bytes, bytes] = {}
    for name in tapes_of(outbox, writer):
        for piece in pieces_of(name.path(outbox), finished=True):
            for frame in frames_in(piece.encoded):
                if (frame.session or frame.run) in sessions:
                    values.update(frame.values)
    runs: dict[tuple[str, str | None], list[Frame]] = {}
    for frame in frames:
        if (frame.session or frame.run) in sessions:
            runs.setdefault((frame.run, frame.session), []).append(frame)
    needs = ((run[-1], values_needed((f.event for f in run), values.get)) for run in runs.values())
    return [carrier(frame, needed) for frame, needed in needs if needed]


def _set_aside(outbox: Path, name: TapeName, refused: list[tuple[bytes, str]]) -> None:
    make_directory(outbox / REFUSED)
    kept = name.path(outbox / REFUSED)
    with open(kept, "ab", opener=open_private) as file:
        if not file.tell():
            file.write(HEADER)
            message = "graphtape: the server refused some events, which are kept in %s: %s"
            logger.warning(message, kept, refused[0][1])
        file.writelines(encoded for encoded, _ in refused)


def _open_or_create(path: str, flags: int) -> int:
    return open_private(path, flags | os.O_CREAT)
