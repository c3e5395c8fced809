"""What changed between two recorded values."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, Literal, NamedTuple

from graphtape.analysis.chat import is_message

_MOST_ALIGNED = 250_000
"""Pairs of items or words. Beyond this, aligning them would take longer than reading them."""
_WORD = re.compile(r"[A-Za-z0-9_]+|\s+|.", re.DOTALL)


class Edit(NamedTuple):
    op: Literal["added", "removed", "changed"]
    path: str
    """Below the value compared, such as `.user.tags[2]`."""
    before: Any = None
    after: Any = None
    first: int | None = None
    """Where the items were or are, when `before` or `after` lists some that left or joined."""

    @property
    def items(self) -> bool:
        return self.first is not None


def same(before: Any, after: Any) -> bool:
    """Values that were stored once are one object, so most of this is by identity."""
    return before is after or (type(before) is type(after) and before == after)


def edits(before: Any, after: Any, path: str = "") -> Iterator[Edit]:
    if same(before, after):
        return
    if is_message(before) or is_message(after):
        yield Edit("changed", path, before, after)
    elif isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            if key not in after:
                yield Edit("removed", f"{path}.{key}", before=before[key])
            elif key not in before:
                yield Edit("added", f"{path}.{key}", after=after[key])
            else:
                yield from edits(before[key], after[key], f"{path}.{key}")
    elif isinstance(before, list) and isinstance(after, list):
        yield from _list_edits(before, after, path)
    else:
        yield Edit("changed", path, before, after)


def word_edits(before: str, after: str) -> list[tuple[str, str]] | None:
    """Both texts as one, in `kept`, `removed` and `added` pieces, unless they share too little."""
    if after.startswith(before):
        return [("kept", before), ("added", after[len(before) :])] if before else None
    old, new = _WORD.findall(before), _WORD.findall(after)
    pieces, reached = [], 0
    for old_start, old_end, new_start, new_end in _differences(old, new):
        pieces += [
            ("kept", "".join(old[reached:old_start])),
            ("removed", "".join(old[old_start:old_end])),
            ("added", "".join(new[new_start:new_end])),
        ]
        reached = old_end
    pieces.append(("kept", "".join(old[reached:])))
    kept = sum(len(text) for op, text in pieces if op == "kept")
    return [piece for piece in pieces if piece[1]] if 2 * kept > len(before) else None


def _list_edits(before: list[Any], after: list[Any], path: str) -> Iterator[Edit]:
    for old_start, old_end, new_start, new_end in _differences(before, after):
        old, new = before[old_start:old_end], after[new_start:new_end]
        if len(old) == len(new):
            for offset, pair in enumerate(zip(old, new, strict=True)):
                yield from edits(*pair, f"{path}[{new_start + offset}]")
            continue
        if old:
            yield Edit("removed", path, before=old, first=old_start)
        if new:
            yield Edit("added", path, after=new, first=new_start)


def _differences(old: list[Any], new: list[Any]) -> Iterator[tuple[int, int, int, int]]:
    """The stretches that differ, as start and end in `old` and then in `new`."""
    shorter = min(len(old), len(new))
    if old[:shorter] == new[:shorter] and len(old) != len(new):
        yield shorter, len(old), shorter, len(new)
        return
    start = next((n for n in range(shorter) if not same(old[n], new[n])), shorter)
    rest = shorter - start
    shared_end = next((n for n in range(rest) if not same(old[-n - 1], new[-n - 1])), rest)
    old_end, new_end = len(old) - shared_end, len(new) - shared_end
    if not 0 < (old_end - start) * (new_end - start) <= _MOST_ALIGNED:
        yield start, old_end, start, new_end
        return
    keys = _hashable(old[start:old_end]), _hashable(new[start:new_end])
    for op, *bounds in SequenceMatcher(None, *keys).get_opcodes():
        if op != "equal":
            a, b, c, d = (start + int(bound) for bound in bounds)
            yield a, b, c, d


def _hashable(value: Any) -> Any:
    """Shares the value's strings, where `repr` would copy each image."""
    if type(value) is dict:
        return dict, tuple(value), _hashable(list(value.values()))
    if type(value) is list:
        return tuple([item if type(item) is str else _hashable(item) for item in value])
    return type(value), value
