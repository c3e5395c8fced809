"""Checks a frame from another machine, so that nothing is stored that readers would trip on."""

import json
import re
from typing import Any

import msgspec

from graphtape.errors import GraphtapeError
from graphtape.model.shapes import SHAPES, check_shapes
from graphtape.tape.frames import Frame
from graphtape.tape.values import Values, untyped
from graphtape.tape.wire import JOINED, MAX_LENGTH, REFERENCE, TYPED, digest_of

_RUN_ID = re.compile(r"[0-9a-f]{32}")
_YEAR_9000 = 221_845_392_000_000_000
_MOST_EXPANDED = 16 * MAX_LENGTH
_as_json = json.JSONEncoder(allow_nan=False, check_circular=False, ensure_ascii=False).encode


class Inspector:
    """For the frames of one request, in order. Values that came earlier were checked then."""

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._sizes: dict[bytes, int] = {}
        self._size = 0
        self._sound_facts: set[bytes] = set()
        self._decode = msgspec.msgpack.Decoder(ext_hook=self._extension).decode

    def fault_in(self, frame: Frame) -> str | None:
        try:
            self._check(frame)
        except GraphtapeError as error:
            return str(error)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            return f"a value is malformed ({str(error)[:100]})"
        return None

    def _check(self, frame: Frame) -> None:
        event = frame.event
        if not _RUN_ID.fullmatch(frame.run):
            raise GraphtapeError(f"{frame.run[:40]!r} is not a run id")
        if frame.session == "":
            raise GraphtapeError("the session's id is empty")
        if not 0 <= event.at < _YEAR_9000:
            raise GraphtapeError(f"the time of span {event.span[:40]} is out of range")
        # Most facts recur, and looking them up is quicker than checking them.
        if event.facts and (key := msgspec.msgpack.encode(event.facts)) not in self._sound_facts:
            _as_json(event.facts)
            check_shapes(event.span, event.facts, event.facts.get)
            self._sound_facts.add(key)
        if frame.values:
            if any(digest != digest_of(value) for digest, value in frame.values.items()):
                raise GraphtapeError("a value does not match its digest")
            self._values.update(frame.values)
            for digest in frame.values:
                self._expanded_size(digest)
        for name, encoded in event.content.items():
            self._measure(encoded)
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

    def _measure(self, encoded: msgspec.Raw | bytes) -> int:
        """Raises unless it is JSON data that stays within reason once its references are read."""
        outer, self._size = self._size, len(encoded)
        try:
            value = self._decode(encoded)
            if value is not None and type(value) is not str:
                _as_json(value)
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
        # Only these hold what JSON can't. The bodies of the others may be references, unread here.
        return untyped(name, body) if type(body) is bytes else body
