"""Tells whether a live value still is what it was when it was written.

A value's shadow is a copy of its containers that shares its strings. `shadow == value` then runs
almost wholly in C and skips every string by identity, so checking a long conversation for
changes made in place costs far less than encoding it again. The classes here stand in where a
plain copy would not do. None keeps the user's object alive.
"""

from collections.abc import Callable
from functools import partial
from operator import is_
from typing import Any

from msgspec import Struct

NEVER = object()
"""The shadow of what can't be compared, and so is encoded anew each time."""


def _exactly(singleton: object) -> object:
    return type("Exactly", (), {"__eq__": staticmethod(partial(is_, singleton))})()


# True == 1, so a plain copy would miss a change from one to the other.
BOOLEANS = (_exactly(False), _exactly(True))
BITS = (_exactly(0), _exactly(1))


class OfType:
    """For a placeholder, which says nothing but the type."""

    __slots__ = ("cls",)

    def __init__(self, cls: type) -> None:
        self.cls = cls

    def __eq__(self, other: object) -> bool:
        return type(other) is self.cls


class Converted(Struct):
    cls: type
    convert: Callable[[Any], object]
    shadow: object

    def __eq__(self, other: object) -> bool:
        return type(other) is self.cls and self.shadow == self.convert(other)


class Model(Struct):
    """Converted, minus one call, for Pydantic models: every message is checked at every step."""

    cls: Any
    fields: object

    def __eq__(self, other: Any) -> bool:
        return (
            type(other) is self.cls
            and self.fields == other.__dict__
            and not other.__pydantic_extra__
        )


def unchanged(shadow: object, value: object) -> bool:
    try:
        return (shadow == value) is True
    except Exception:
        # A value that was swapped in may refuse comparison, as a NumPy array does.
        return False
