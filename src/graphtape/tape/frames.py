"""The bytes of a tape: a header, then frames that each carry a length and a checksum."""

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

import msgspec
from xxhash import xxh32_intdigest

from graphtape.errors import GraphtapeError
from graphtape.model.events import Event
from graphtape.tape.wire import pack

VERSION = 1
_SIGNATURE = b"\x89graphtape\r\n\x1a\n"
HEADER = _SIGNATURE + VERSION.to_bytes(2, "little")

_MARK = b"\xc1G"
_PREFIX = struct.Struct("<2sII")
_SEARCH_EFFORT = 8
"""The search for a good frame after damage checksums at most this many times the tape."""


class Frame(msgspec.Struct, array_like=True, gc=False):
    run: str
    session: str | None
    """None where the session is the run alone. Values are stored once per session."""
    event: Event
    values: dict[bytes, bytes]
    """By digest, the values that this session has not written before."""


class Damage(NamedTuple):
    start: int
    end: int


_decode = msgspec.msgpack.Decoder(Frame).decode


def encode_frame(frame: Frame) -> bytes:
    payload = pack(frame)
    return _PREFIX.pack(_MARK, len(payload), xxh32_intdigest(payload)) + payload


def check_header(start: bytes) -> None:
    if len(start) < len(HEADER) or not start.startswith(_SIGNATURE):
        raise GraphtapeError("it is not a graphtape tape")
    version = int.from_bytes(start[len(_SIGNATURE) : len(HEADER)], "little")
    if version != VERSION:
        raise GraphtapeError(
            f"it is in tape format {version} and this graphtape reads format {VERSION}: "
            "upgrade graphtape"
        )


def read_frames(
    tape: bytes | mmap, offset: int, *, finished: bool
) -> Iterator[tuple[Frame | Damage, int]]:
    """Yields each frame or damaged stretch with the offset after it. A torn tail is ignored."""
    size = len(tape)
    while offset + _PREFIX.size <= size:
        frame, end = _frame_at(tape, offset)
        if frame is not None:
            yield frame, end
            offset = end
            continue
        torn = end > size
        if torn and not finished:
            return
        following = _next_frame(tape, offset + 1)
        if following is None and (torn or not finished):
            return
        end = size if following is None else following
        yield Damage(offset, end), end
        offset = end


def end_of_frames(data: bytes, *, finished: bool) -> int:
    """The end of the last whole frame, found by following lengths wherever they can be trusted."""
    offset, last_start, unpack = 0, len(data) - _PREFIX.size, _PREFIX.unpack_from
    before = 0
    while offset <= last_start:
        mark, length, _ = unpack(data, offset)
        if mark != _MARK:
            break
        before, offset = offset, offset + _PREFIX.size + length
    if offset == len(data):
        return offset
    # The last length that was followed may itself be the damage.
    return max((end for _, end in read_frames(data, before, finished=finished)), default=before)


def _frame_at(tape: bytes | mmap, offset: int) -> tuple[Frame | None, int]:
    mark, length, checksum = _PREFIX.unpack_from(tape, offset)
    start = offset + _PREFIX.size
    if mark != _MARK:
        return None, start
    end = start + length
    if end > len(tape) or xxh32_intdigest(payload := tape[start:end]) != checksum:
        return None, end
    try:
        return _decode(payload), end
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None, end


def _next_frame(tape: bytes | mmap, offset: int) -> int | None:
    unchecked = _SEARCH_EFFORT * len(tape)
    while 0 <= (offset := tape.find(_MARK, offset)) <= len(tape) - _PREFIX.size and unchecked > 0:
        frame, end = _frame_at(tape, offset)
        if frame is not None:
            return offset
        unchecked -= end - offset if end <= len(tape) else 0
        offset += 1
    return None
