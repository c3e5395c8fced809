"""Whether a scope that the context names really encloses the code now running.

A generator shares its consumer's context. A scope entered in one would otherwise go on to cover
the consumer between items, and for good if the generator is finished out of turn or elsewhere.
And a consumer such as Starlette gives each step a new context, which doesn't name the scope at all.
"""

import asyncio
import inspect
import sys
import threading
from itertools import count
from types import FrameType
from typing import Generic, TypeVar

T = TypeVar("T")

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
# These yield in order to cover their caller.
_SET_UP_BY_YIELDING = ("contextlib", "_pytest.", "pytest_asyncio.", "anyio.pytest_plugin")
_numbers = count()


def _worker() -> int:
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    return threading.get_ident() if task is None else id(task)


class Presence:
    def __init__(self, entered_from: FrameType) -> None:
        self.generator: FrameType | None = None
        self._over = False
        self.number = next(_numbers)
        if entered_from.f_code.co_flags & _GENERATOR:
            driver = (
                entered_from.f_back.f_globals.get("__name__", "") if entered_from.f_back else ""
            )
            if not driver.startswith(_SET_UP_BY_YIELDING):
                self.generator, self._worker = entered_from, _worker()

    def applies(self) -> bool:
        generator = self.generator
        # Tasks and threads that were started inside the scope stay in it.
        if generator is None or self._worker != _worker():
            return not self._over
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame is not generator:
            frame = frame.f_back
        return frame is not None

    def leave(self, *, in_turn: bool) -> None:
        """After an ordinary exit, background tasks that were started inside still belong."""
        elsewhere = self.generator is not None and self._worker != _worker()
        self._over = elsewhere or not in_turn
        self.generator = None


class Held(Generic[T]):
    """The scopes that generators have open, found by the stack where the context has lost them."""

    def __init__(self) -> None:
        self.by_generator: dict[FrameType, list[tuple[Presence, T]]] = {}

    def add(self, presence: Presence, scope: T) -> None:
        if presence.generator is not None:
            self.by_generator.setdefault(presence.generator, []).append((presence, scope))

    def remove(self, presence: Presence) -> None:
        if presence.generator in self.by_generator:
            scopes = self.by_generator[presence.generator]
            scopes[:] = [each for each in scopes if each[0] is not presence]
            if not scopes:
                del self.by_generator[presence.generator]

    def later_than(self, named: Presence | None) -> T | None:
        """The innermost one around the running code, unless the context names one inside it."""
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if scopes := self.by_generator.get(frame):
                presence, scope = scopes[-1]
                return scope if named is None or presence.number > named.number else None
            frame = frame.f_back
        return None
