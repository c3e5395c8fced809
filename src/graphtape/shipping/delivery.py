"""Hands frames to a server, in as many requests as its limit on their size needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from graphtape.model.events import Note
from graphtape.shipping.client import Client, ServerError
from graphtape.tape.frames import HEADER, Frame, encode_frame


class Refusal(msgspec.Struct):
    start: int
    end: int
    """Offsets in the body."""
    reason: str


class Receipt(msgspec.Struct):
    """The server's word that all but the refused frames are durable."""

    stored: int
    refused: list[Refusal]
    lacking: set[str]
    """Sessions whose events refer to values that the server doesn't have."""


@dataclass
class Delivery:
    client: Client
    writer: str
    refused: list[tuple[bytes, str]] = field(default_factory=list)
    """Encoded frames that the server will not take, and why."""
    lacking: set[str] = field(default_factory=set)

    def send(self, frames: Sequence[Frame], encoded: bytes = b"", *, gone: bool = False) -> None:
        """`encoded` spares encoding them again. Raises ServerError, and is safe to repeat."""
        encoded = encoded or b"".join(map(encode_frame, frames))
        try:
            self._post(HEADER + encoded, gone)
        except ServerError as error:
            if error.status != 413 or not frames:
                raise
            first, second = _halves(frames)
            if first:
                self.send(first)
            else:
                self.refused.append((encoded, str(error)))
            if second or gone:
                self.send(second, gone=gone)

    def _post(self, body: bytes, gone: bool) -> None:
        answer = self.client.request(f"/v1/tapes/{self.writer}{'?gone=1' if gone else ''}", body)
        try:
            receipt = msgspec.json.decode(answer, type=Receipt)
        except msgspec.DecodeError:
            # A login page says 200 too.
            raise ServerError(f"{self.client.url} is not a graphtape server", 200) from None
        self.refused += [(body[each.start : each.end], each.reason) for each in receipt.refused]
        self.lacking |= receipt.lacking


def carrier(beside: Frame, values: dict[bytes, bytes]) -> Frame:
    """A frame for values alone. Its event belongs to no span, so readers pass over it."""
    note = Note("", beside.event.at, {"first": min(values).hex()}, {}, "values")
    return Frame(beside.run, beside.session, note, values)


def _halves(frames: Sequence[Frame]) -> tuple[Sequence[Frame], Sequence[Frame]]:
    """Both are empty if there is no way to divide them."""
    if len(frames) > 1:
        return frames[: len(frames) // 2], frames[len(frames) // 2 :]
    [frame] = frames
    values = list(frame.values.items())
    if len(values) < 2:
        return [], []
    first, second = dict(values[: len(values) // 2]), dict(values[len(values) // 2 :])
    return [carrier(frame, first)], [msgspec.structs.replace(frame, values=second)]
