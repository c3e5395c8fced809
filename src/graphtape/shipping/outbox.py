"""The tapes that wait for a server. They lie apart from the others, where no ingest looks."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from graphtape.tape.files import TapeName, is_live, list_tapes
from graphtape.tape.frames import HEADER, check_header, end_of_frames

REFUSED = "refused"
"""A folder in the outbox, which holds as tapes the frames that a server would not take."""

_PIECE_BYTES = 2 * 2**20


class Piece(NamedTuple):
    encoded: bytes
    """Whole frames, and any damage between them."""
    end: int
    last: bool


def outbox_of(directory: str | Path) -> Path:
    return Path(directory, "outbox")


def tapes_of(outbox: Path, writer: str) -> list[TapeName]:
    return [name for name in list_tapes(outbox) if name.writer == writer]


def dead_writers(outbox: Path) -> list[str]:
    first_tapes = {name.writer: name for name in reversed(list_tapes(outbox))}
    return [writer for writer, name in first_tapes.items() if is_dead(outbox, name)]


def is_dead(outbox: Path, first: TapeName) -> bool:
    """A live writer locks and begins its next tape before it lets go of one, so look in order."""
    name = first
    # Looking at the lock of a tape that has no header yet could keep its writer from taking it.
    while _is_begun(name.path(outbox)):
        if is_live(name.path(outbox)):
            return False
        name = name.next()
    return name != first


def pieces_of(tape: Path, offset: int = len(HEADER), *, finished: bool) -> Iterator[Piece]:
    """Whole frames, up to where the tape ends now. The last piece may be empty."""
    # Not mapped, since a file that is cut short meanwhile would kill the agent with SIGBUS.
    with open(tape, "rb", buffering=0) as file:
        size, window = os.fstat(file.fileno()).st_size, _PIECE_BYTES
        if size >= len(HEADER):
            check_header(file.read(len(HEADER)))
        while True:
            file.seek(offset)
            data = file.read(max(min(window, size - offset), 0))
            last = offset + window >= size
            used = end_of_frames(data, finished=finished and last)
            offset += used
            if used or last:
                yield Piece(data[:used], offset, last)
            if last:
                return
            window = _PIECE_BYTES if used else window * 2


def _is_begun(tape: Path) -> bool:
    try:
        return tape.stat().st_size >= len(HEADER)
    except FileNotFoundError:
        return False
