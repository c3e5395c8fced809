"""The difference between two values, as lines for a person."""

import json
from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice
from os.path import commonprefix
from typing import Any

from graphtape.analysis.chat import parsed
from graphtape.analysis.state_diff import edits

_WIDTH = 200
_BEFORE_THE_CHANGE = 60
_MOST_LINES = 40


def diff_lines(before: Any, after: Any) -> list[str]:
    """Paths, each followed by its `- ` and `+ ` lines."""
    lines = list(islice(_lines(before, after, ""), _MOST_LINES + 1))
    if len(lines) > _MOST_LINES:
        # Counting the rest would take as long as showing it, for each prompt of a conversation.
        lines[-1] = "… and more lines"
    return lines


def _lines(before: Any, after: Any, path: str) -> Iterator[str]:
    for edit in edits(before, after, path):
        old, new = parsed(edit.before), parsed(edit.after)
        if edit.op == "changed" and isinstance(old, dict) and isinstance(new, dict):
            # `edits` keeps a message whole, and JSON in a string is worth opening too.
            inner = (
                line
                for key in {**old, **new}
                for line in _lines(old.get(key), new.get(key), f"{edit.path}.{key}")
            )
            if (first := next(inner, None)) is not None:
                yield first
                yield from inner
                continue
        where = edit.path + ("" if edit.first is None else f"[{edit.first}]")
        if where:
            yield where.removeprefix(".")
        if edit.op == "changed":
            yield from _changed(edit.before, edit.after)
        else:
            sign, value = ("-", edit.before) if edit.op == "removed" else ("+", edit.after)
            for item in value if edit.items else [value]:
                yield f"{sign} {_cut(_text(item))}"


def _changed(before: Any, after: Any) -> list[str]:
    both_text = isinstance(before, str) and isinstance(after, str)
    old, new = (before, after) if both_text else (_text(before), _text(after))
    # Long texts mostly share their start, which would push the change out of sight.
    shared = len(commonprefix([old, new]))  # noqa: RUF071
    line_start = old.rfind("\n", 0, shared) + 1
    start = max(line_start, shared - _BEFORE_THE_CHANGE)
    lead = "…" if start > line_start else ""
    old_lines, new_lines = ((lead + text[start:]).split("\n") for text in (old, new))
    changes = list(unified_diff(old_lines, new_lines, n=0, lineterm=""))[2:]
    return [f"{line[0]} {_cut(line[1:])}" for line in changes if line[0] != "@"]


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _cut(text: str) -> str:
    return text if len(text) <= _WIDTH else text[:_WIDTH] + "…"
