"""Checks frames from another machine, so that nothing is stored that readers would trip on."""

from collections.abc import Sequence
from typing import Any

import msgspec

from graphtape.errors import GraphtapeError
from graphtape.model.events import END_OF_TIME, RUN_ID
from graphtape.model.shapes import SHAPES, ShapedFacts, check_shapes
from graphtape.tape.frames import Frame
from graphtape.tape.values import Values
from graphtape.tape.wire import JOINED, MAX_LENGTH, REFERENCE, TYPED, digest_of, pack

_MOST_EXPANDED = 16 * MAX_LENGTH
_REFERENCE = pack(msgspec.msgpack.Ext(REFERENCE, digest_of(b"")))[:2]
"""What comes before the digest."""
_AllFacts = list[ShapedFacts]
_to_json, _from_json = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


class Inspector:
    """For one session's frames in one request. Values that came earlier were checked then."""

    def __init__(self) -> None:
        self.wanted: set[bytes] = set()
        """The values that were referred to, and had not come in this request."""
        self._values: dict[bytes, bytes] = {}
        self._sizes: dict[bytes, int] = {}
        self._size = 0
        self._decoded: list[Any] = []
        self._decode = msgspec.msgpack.Decoder(ext_hook=self._extension).decode

    def fault_in(self, frames: Sequence[Frame]) -> str | None:
        """Many frames at once cost far less than they do one by one."""
        try:
            self._check(frames)
        except GraphtapeError as error:
            return str(error)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            return f"it is malformed ({str(error)[:100]})"
        return None

    def _check(self, frames: Sequence[Frame]) -> None:
        for run, session in {(frame.run, frame.session) for frame in frames}:
            if not RUN_ID.fullmatch(run):
                raise GraphtapeError(f"{run[:40]!r} is not a run id")
            if session == "":
                raise GraphtapeError("the session's id is empty")
        events = [frame.event for frame in frames]
        if late := [event.span for event in events if not 0 <= event.at < END_OF_TIME]:
            raise GraphtapeError(f"the time of span {late[0][:40]} is out of range")
        facts = [event.facts for event in events if event.facts]
        self._decoded = [facts]

        values = [pair for frame in frames if frame.values for pair in frame.values.items()]
        if any(digest != digest_of(data) for digest, data in values):
            raise GraphtapeError("a value does not match its digest")
        self._values.update(values)
        for digest, data in values:
            self._sizes[digest] = self._measure(data)
        # One span's output is often the next one's input.
        contents = {bytes(encoded) for event in events for encoded in event.content.values()}
        references = {data for data in contents if data[:2] == _REFERENCE}
        self.wanted.update({data[2:] for data in references}.difference(self._sizes))
        self._measure(pack([*map(msgspec.Raw, contents - references)]))
        # Bytes, NaN, times and keys that aren't text all come back changed.
        if _from_json(_to_json(self._decoded)) != self._decoded:
            raise GraphtapeError("it holds a value that is not plain data")

        msgspec.convert(facts, _AllFacts)
        for event in events:
            for name in event.content:
                if name in SHAPES:
                    self._check_shape(event.span, name, event.content[name])

    def _check_shape(self, span: str, name: str, encoded: msgspec.Raw) -> None:
        absent = []

        def fetch(digest: bytes) -> bytes | None:
            if digest not in self._values:
                absent.append(digest)
            return self._values.get(digest)

        value = Values(fetch).resolve(encoded)
        if not absent:
            check_shapes(span, [name], lambda _: value)

    def _measure(self, encoded: bytes) -> int:
        """Its size once its references are read. It is kept, to be checked with all the rest."""
        self._size = len(encoded)
        value = self._decode(encoded)
        if value is not None and type(value) is not str:
            self._decoded.append(value)
        if self._size > _MOST_EXPANDED:
            raise GraphtapeError("a value expands to more than any recording holds")
        return self._size

    def _extension(self, code: int, data: memoryview) -> Any:
        if code == REFERENCE:
            digest = data.tobytes()
            if digest in self._sizes:
                self._size += self._sizes[digest]
            elif digest in self._values:
                outer = self._size
                self._sizes[digest] = self._measure(self._values[digest])
                self._size += outer
            else:
                self.wanted.add(digest)
            return None
        if code == JOINED:
            return self._decode(data)
        if code != TYPED:
            raise ValueError(f"unknown extension {code}")
        name, body = self._decode(data)
        if type(body) is bytes and name in ("bytes", "str"):
            return None
        return body
