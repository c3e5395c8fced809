"""What the text index holds of a run: its passages, and labels for the filters."""

import msgspec

from graphtape.analysis.search.passages import Passage
from graphtape.analysis.search.words import BREAK, fold
from graphtape.store.archive import decompress


class Indexed(msgspec.Struct, array_like=True):
    passages: list[Passage]
    labels: str

    def words(self) -> bytes:
        return BREAK.join([*(fold(each.text) for each in self.passages), self.labels.encode()])


_decode = msgspec.msgpack.Decoder(Indexed).decode


def read_indexed(text: bytes) -> Indexed:
    return _decode(decompress(text))
