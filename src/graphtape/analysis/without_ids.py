"""Blanks the ids in values, which differ between two runs that did the same."""

import json
import re
from typing import Any

from graphtape.analysis.comparable import UUID, canonical

_PREFIXES = ("call_", "toolu_", "msg_", "rs_", "fc_")
_IDS = re.compile(rf'{UUID}|(?<=")[0-9a-f]{{32}}(?=")|\b(?:{"|".join(_PREFIXES)})[\w-]+')
_CALL_ID = re.compile(r'(?<="tool_call_id": ")[^"]*|(?<="id": ")[^"]*(?=", "name")')
_HEX_MASK = bytes(ord("x" if chr(byte) in "0123456789abcdefABCDEF" else " ") for byte in range(256))
_LONG_HEX = b"x" * 12

Blanked = tuple[Any, object]
"""A value without ids, and a mark that is equal for equal values and tells 1 from true."""


class WithoutIds:
    """Prompts and states repeat their items, and each of those is searched once."""

    def __init__(self) -> None:
        self._items: dict[int, tuple[object, Blanked]] = {}
        """By identity. Holding the item keeps its id from being used again."""
        self._texts: dict[str, Blanked] = {}

    def of(self, value: Any) -> Blanked:
        if type(value) is list:
            items = self._items
            both = [(items.get(id(item)) or self._item(item))[1] for item in value]
            return [item for item, _ in both], [mark for _, mark in both]
        if type(value) is not dict or list not in map(type, value.values()):
            return self._whole(value)
        lists = {key: item for key, item in value.items() if type(item) is list}
        rest, mark = self._whole({**value, **dict.fromkeys(lists)})
        blanked, marks = dict(rest), []
        for key in sorted(lists):
            blanked[self._whole(key)[0]], inner = self.of(lists[key])
            marks.append((self._whole(key)[1], inner))
        return blanked, (mark, marks)

    def _item(self, item: Any) -> tuple[object, Blanked]:
        entry = self._items[id(item)] = (item, self._whole(item))
        return entry

    def _whole(self, value: Any) -> Blanked:
        text = canonical(value)
        if text not in self._texts:
            blank = _CALL_ID.sub("<id>", text) if 'id": "' in text else text
            if _may_hold_ids(blank):
                blank = _IDS.sub("<id>", blank)
            plain = json.loads(blank)
            self._texts[text] = (plain, text if blank == text else canonical(plain))
        return self._texts[text]


def _may_hold_ids(text: str) -> bool:
    """Many times quicker than the search itself."""
    if any(prefix in text for prefix in _PREFIXES):
        return True
    return _LONG_HEX in text.encode("ascii", "replace").translate(_HEX_MASK)
