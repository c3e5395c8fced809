"""A table as CSV in which no cell can act as a formula, or on a terminal."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

# Some spreadsheets skip blanks first, and some take the wide forms of these signs too.
_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff\u200b]*[=+\-@＝＋－＠]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]|\r(?!\n)")


def csv_text(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    # Unquoted, a semicolon would start a new cell wherever that is the separator.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_cell, row) for row in chain([columns], rows))
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    value = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), value)
    return f"'{value}" if _FORMULA.match(value) else value
