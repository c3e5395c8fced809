"""Checks a frame from another machine, so that nothing is stored that readers would trip on."""

import re
from typing import Any, TypedDict

import msgspec

from graphtape.errors import GraphtapeError
from graphtape.model.shapes import SHAPES, check_shapes
from graphtape.tape.frames import Frame
from graphtape.tape.values import Values
from graphtape.tape.wire import JOINED, MAX_LENGTH, REFERENCE, TYPED, digest_of

_RUN_ID = re.compile(r"[0-9a-f]{32}")
_YEAR_9000 = 221_845_392_000_000_000
_MOST_EXPANDED = 16 * MAX_LENGTH
# All the shapes as one type, which one call checks.
_Facts = TypedDict("_Facts", SHAPES, total=False)  # type: ignore[misc]
_to_json, _from_json = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


class Inspector:
    """For the frames of one request, in order. Values that came earlier were checked then."""

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._sizes: dict[bytes, int] = {}
        self._size = 0
        self._sound: set[bytes] = set()
        """Content that has passed. One span's output is often the next one's input."""
        self._decode = msgspec.msgpack.Decoder(ext_hook=self._extension).decode

    def fault_in(self, frame: Frame) -> str | None:
        try:
            self._check(frame)
        except GraphtapeError as error:
            return str(error)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            return f"it is malformed ({str(error)[:100]})"
        return None

    def _check(self, frame: Frame) -> None:
        event = frame.event
        if not _RUN_ID.fullmatch(frame.run):
            raise GraphtapeError(f"{frame.run[:40]!r} is not a run id")
        if frame.session == "":
            raise GraphtapeError("the session's id is empty")
        if not 0 <= event.at < _YEAR_9000:
            raise GraphtapeError(f"the time of span {event.span[:40]} is out of range")
        if event.facts:
            _check_plain(event.facts)
            msgspec.convert(event.facts, _Facts)
        if frame.values:
            if list(frame.values) != list(map(digest_of, frame.values.values())):
                raise GraphtapeError("a value does not match its digest")
            self._values.update(frame.values)
            for digest in frame.values:
                self._expanded_size(digest)
        for name, encoded in event.content.items():
            if (data := bytes(encoded)) not in self._sound:
                self._measure(data)
                self._sound.add(data)
            if name in SHAPES:
                self._check_shape(event.span, name, encoded)

    def _check_shape(self, span: str, name: str, encoded: msgspec.Raw) -> None:
        absent = []

        def fetch(digest: bytes) -> bytes | None:
            if digest not in self._values:
                absent.append(digest)
            return self._values.get(digest)

        value = Values(fetch).resolve(encoded)
        if not absent:
            check_shapes(span, [name], lambda _: value)

    def _expanded_size(self, digest: bytes) -> int:
        if digest not in self._sizes and digest in self._values:
            self._sizes[digest] = self._measure(self._values[digest])
        return self._sizes.get(digest, 0)

    def _measure(self, encoded: bytes) -> int:
        """Raises unless it is JSON data that stays within reason once its references are read."""
        outer, self._size = self._size, len(encoded)
        try:
            value = self._decode(encoded)
            if value is not None and type(value) is not str:
                _check_plain(value)
            if self._size > _MOST_EXPANDED:
                raise GraphtapeError("a value expands to more than any recording holds")
            return self._size
        finally:
            self._size = outer

    def _extension(self, code: int, data: memoryview) -> Any:
        if code == REFERENCE:
            size = self._expanded_size(bytes(data))
            self._size += size
            return None
        if code == JOINED:
            return self._decode(data)
        if code != TYPED:
            raise ValueError(f"unknown extension {code}")
        name, body = self._decode(data)
        if type(body) is bytes and name in ("bytes", "str"):
            return None
        return body


def _check_plain(value: Any) -> None:
    """Bytes, NaN, times and keys that aren't text all come back changed."""
    if _from_json(_to_json(value)) != value:
        raise GraphtapeError("it holds a value that is not plain data")
