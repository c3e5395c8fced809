"""What a run has already written, so that each value is stored once."""

from typing import Any

from graphtape.tape.scrub import Scrubber

MAX_HELD = 256 * 2**20
"""Roughly the bytes of the program's data that one open run may keep alive to recognise it."""

Known = tuple[Any, Any, int]
"""A value as encoded, its shadow and its weight."""


class Memory:
    """Shared by a run's threads without a lock, which a finalizer or signal could deadlock on.

    A value enters `unwritten` before anything can refer to it, leaves only after a write, and
    every write carries all that is unwritten. So a race can repeat a value, but never lose one.
    """

    __slots__ = ("clean", "held", "known", "latest", "scrubber", "unwritten", "written")

    def __init__(self, scrubber: Scrubber, written: set[bytes]) -> None:
        self.scrubber = scrubber
        self.written = written
        """The digests on tape for this session, shared between its runs."""
        self.unwritten: dict[bytes, bytes] = {}
        self.known: dict[object, Known] = {}
        """Strings by value; the rest by identity, which is only a hint: the shadow decides."""
        self.latest: dict[str, tuple[object, object]] = {}
        """For some kinds of content, the last value as encoded, and its shadow."""
        self.clean: set[str] = set()
        """Strings that were scanned, and hold no secret."""
        self.held = 0

    def mark_written(self, values: dict[bytes, bytes]) -> None:
        self.written.update(values)
        for digest in values:
            self.unwritten.pop(digest, None)

    def release(self) -> None:
        self.known.clear()
        self.clean.clear()
        self.latest = {}
        self.held = 0
