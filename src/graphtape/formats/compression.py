"""Expands gzip and zstd, up to a limit."""

import zlib
from collections.abc import Callable
from typing import Any

import zstandard

from graphtape.errors import GraphtapeError, UsageError

DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    "zstd": lambda: zstandard.ZstdDecompressor().decompressobj(),
}
_STEP = 1024
"""Bytes read between two looks at the size. zstd can make 32 MB of them."""


class TooLargeError(GraphtapeError):
    pass


def expanded(data: bytes, encoding: str, limit: int) -> bytes:
    """Takes several members or frames in a row, as `cat a.gz b.gz` makes."""
    parts, size, position = [], 0, 0
    while position < len(data):
        stream = DECOMPRESSORS[encoding]()
        while not stream.eof:
            piece = data[position : position + _STEP]
            if not piece:
                raise UsageError(f"the {encoding} data is cut short")
            try:
                parts.append(stream.decompress(piece))
            except (zlib.error, zstandard.ZstdError) as error:
                raise UsageError(f"the {encoding} data is damaged ({error})") from None
            position += len(piece)
            size += len(parts[-1])
            if size > limit:
                raise TooLargeError(f"the {encoding} data expands to more than {limit:,} bytes")
        position -= len(stream.unused_data)
    return b"".join(parts)
