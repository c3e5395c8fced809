"""Everything printed goes through here, so that recorded text can never act on the terminal."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

Part = tuple[str, str]
"""Text, and the name of its style."""
Line = Sequence[Part]

_STYLES = {
    "bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "blue": "34",
    "magenta": "35", "cyan": "36", "hit": "1;33",
}  # fmt: skip
# Control characters, marks that reorder a line, and lone surrogates.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Latin text and graphtape's own glyphs, which need none of wcwidth's slowly loaded tables.
_ONE_CELL_EACH = re.compile(r"[ -~\xae-\u02ff\u2010-\u2027\u2190-\u22ff\u2500-\u25cf›‼✓✗]*")
_PIPED_WIDTH = 160


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def width() -> int:
    return max(shutil.get_terminal_size((_PIPED_WIDTH, 0)).columns, 40)


def cells(text: str) -> int:
    text = inert(text)
    if _ONE_CELL_EACH.fullmatch(text):
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(text)


def _start(text: str, room: int) -> str:
    """As much of inert text as fits into `room` columns, without splitting a character."""
    if _ONE_CELL_EACH.fullmatch(text, 0, room + 1):
        return text[:room]
    from wcwidth import iter_graphemes

    end = 0
    for character in iter_graphemes(text):
        room -= cells(character)
        if room < 0:
            break
        end += len(character)
    return text[:end]


def fit(text: str, room: int) -> str:
    """Shortens text to `room` columns."""
    text = inert(text)
    return text if _start(text, room) == text else _start(text, max(room - 1, 0)).rstrip() + "…"


def fitted(parts: Line) -> Line:
    """Shortens a line to the terminal's width."""
    room, kept = width(), []
    for text, style in parts:
        if room > 1:
            kept.append((fit(text, room), style))
            room -= cells(kept[-1][0])
    return kept


def wrapped(text: str, room: int) -> list[str]:
    """Breaks text into lines of `room` columns, between words where it can."""
    lines = [""]
    for word in inert(text).split(" "):
        done = 0
        while done < len(word):
            # A column seldom holds more than a few code points.
            piece = _start(word[done : done + 16 * room], room) or word[done]
            done += len(piece)
            if lines[-1] and cells(f"{lines[-1]} {piece}") > room:
                lines.append("")
            lines[-1] = f"{lines[-1]} {piece}".lstrip()
    return lines


def print_lines(lines: Iterable[Line]) -> None:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    coloured = coloured and os.environ.get("TERM") != "dumb"
    for line in lines:
        parts = (
            f"\x1b[{_STYLES[style]}m{inert(text)}\x1b[0m" if style and coloured else inert(text)
            for text, style in line
        )
        _write(sys.stdout, "".join(parts).rstrip() + "\n")


def print_json(value: Any) -> None:
    """ASCII only, which also escapes every character that a terminal would act on."""
    indented = json.JSONEncoder(indent=2).iterencode
    sys.stdout.writelines(indented(value) if sys.stdout.isatty() else _pieces(value))
    sys.stdout.write("\n")


def _pieces(value: Any, depth: int = 4) -> Iterator[str]:
    """A long run's JSON repeats its conversation to gigabytes, so it is never held whole.

    `iterencode` does this too, but all in Python, and so several times more slowly.
    """
    if depth and value and type(value) is dict and all(type(key) is str for key in value):
        for number, (key, item) in enumerate(value.items()):
            yield f"{', ' if number else '{'}{json.dumps(key)}: "
            yield from _pieces(item, depth - 1)
        yield "}"
    elif depth and value and type(value) is list:
        for number, item in enumerate(value):
            yield ", " if number else "["
            yield from _pieces(item, depth - 1)
        yield "]"
    else:
        yield json.dumps(value)


def say(message: str) -> None:
    sys.stdout.flush()
    _write(sys.stderr, f"graphtape: {inert(message)}\n")


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "replace").decode(encoding))
