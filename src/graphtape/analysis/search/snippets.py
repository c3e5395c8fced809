"""Finds where in a run a search matched, and the words around it."""

import re
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Any

from graphtape.analysis.search.passages import BETWEEN_TEXTS, Passage
from graphtape.analysis.search.words import Term, fold, folded_length

_BEFORE, _AFTER = 60, 160
_SHOWN = 3
_BLANKS = re.compile(r"\s+")


class Highlighter:
    def __init__(self, terms: list[Term]) -> None:
        self._patterns = [re.compile(_pattern(term)) for term in terms]

    def matches(self, passages: list[Passage]) -> list[dict[str, Any]]:
        """A few passages, those with most of the terms first, and then in the run's order."""
        ranked = []
        complete = 0
        for passage in passages:
            folded = b" " + fold(passage.text) + b" "
            if found := [match for each in self._patterns if (match := each.search(folded))]:
                ranked.append((passage, folded, min(match.start() for match in found), len(found)))
                complete += len(found) == len(self._patterns)
                if complete == _SHOWN:
                    break
        ranked.sort(key=lambda entry: -entry[3])
        return [self._match(passage, folded, at) for passage, folded, at, _ in ranked[:_SHOWN]]

    def _match(self, passage: Passage, folded: bytes, at: int) -> dict[str, Any]:
        text = passage.text
        # Where each character ends once folded.
        ends = range(1, len(text) + 1) if text.isascii() else _folded_ends(text)
        first = bisect_right(ends, at)
        start, stop = max(first - _BEFORE, 0), min(first + _AFTER, len(text))
        # The field before has nothing to do with this one.
        if is_whole := (between := text.rfind(BETWEEN_TEXTS, start, first)) >= 0:
            start = between + 1
        elif start and (space := text.find(" ", start, first)) >= 0:
            start = space + 1
        marks = []
        for pattern in self._patterns:
            for match in pattern.finditer(folded, at):
                begins = bisect_right(ends, match.start())
                if begins >= stop:
                    break
                marks.append((begins, min(bisect_left(ends, match.end() - 1) + 1, stop)))

        parts = [("…" * (start > 0 and not is_whole), False)]
        for begins, ended in sorted(marks):
            if ended > start:
                parts += [(text[start:begins], False), (text[max(begins, start) : ended], True)]
                start = ended
        parts.append((text[start:stop] + "…" * (stop < len(text)), False))
        shown = [{"text": _on_one_line(part), "hit": hit} for part, hit in parts if part]
        return {
            "span_id": passage.span_id,
            "kind": passage.kind,
            "name": passage.name,
            "snippet": "".join(str(part["text"]) for part in shown),
            "parts": shown,
        }


def _on_one_line(text: str) -> str:
    return _BLANKS.sub(" ", text.replace(BETWEEN_TEXTS, " · "))


def _folded_ends(text: str) -> list[int]:
    lengths = {char: folded_length(char) for char in set(text)}
    return list(accumulate(map(lengths.__getitem__, text)))


def _pattern(term: Term) -> bytes:
    """It takes in the space before it, which makes its start the word's offset in the text."""
    return (" " + " +".join(term.words) + ("[^ ]*" if term.is_prefix else "(?= )")).encode()
