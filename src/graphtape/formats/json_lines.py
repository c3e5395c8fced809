"""JSON and JSON Lines, as editors and shells really save them."""

import io
import json
from collections.abc import Iterable, Iterator
from typing import Any

from graphtape.errors import GraphtapeError


def written(values: Iterable[Any], separators: tuple[str, str] | None = None) -> bytes:
    """Line by line, since a long conversation's file is too large to hold several times."""
    file = io.BytesIO()
    for value in values:
        file.write(json.dumps(value, separators=separators).encode() + b"\n")
    return file.getvalue()


def head_of(data: bytes) -> str:
    """Enough of a file to tell its format by, whether or not it is sound."""
    return data[: 2**24].decode(json.detect_encoding(data), "replace")


def text_of(data: bytes) -> str:
    """UTF-8, or the UTF-16 that PowerShell writes, with or without a byte-order mark."""
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise GraphtapeError(f"line {line} is not {encoding.removesuffix('-sig')} text") from None


def lines_of(text: str) -> Iterator[tuple[int, Any]]:
    # Not `splitlines`, which also splits at characters that a JSON string may hold.
    for number, line in enumerate(text.split("\n"), 1):
        # Files that were joined have a byte-order mark at each seam.
        if line := line.lstrip("\ufeff").strip():
            yield number, parsed(line, number)


def parsed(text: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line, cause = first_line + error.lineno - 1, f"{error.msg}, column {error.colno}"
    except RecursionError:
        line, cause = first_line, "nested too deeply"
    except ValueError:
        line, cause = first_line, "a number is too long"
    raise GraphtapeError(f"line {line} is not JSON ({cause})")
