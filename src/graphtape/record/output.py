"""This process's way to its tape: opened on first use, anew after a fork, dropped on failure."""

import atexit
import os
import re
import threading
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

from graphtape.errors import UsageError
from graphtape.record.guard import logger
from graphtape.record.settings import settings, tell_recording
from graphtape.tape.files import make_directory
from graphtape.tape.scrub import SHORTEST_SECRET, Scrubber
from graphtape.tape.writer import TapeWriter

if TYPE_CHECKING:
    from graphtape.shipping.shipper import Shipper


class Output:
    def __init__(self, directory: str, server: tuple[str, str] | None) -> None:
        self.directory, self.server = directory, server
        self.stopped = False
        self.writer: TapeWriter | None = None
        self._opening = threading.RLock()
        _outputs.add(self)

    def prepare_for_run(self) -> bool:
        """Whether a run can be recorded."""
        with self._opening:
            try:
                if not self.stopped:
                    self.open().prepare_for_run()
            except OSError as error:
                self.stop(error)
        return not self.stopped

    def written_in(self, session: str | None) -> set[bytes]:
        if session is None or self.writer is None:
            return set()
        return self.writer.written_in(session)

    def sync(self) -> None:
        try:
            if self.writer is not None and not self.stopped:
                self.writer.sync()
        except OSError as error:
            self.stop(error)

    def open(self) -> TapeWriter:
        with self._opening:
            if self.writer is None:
                if self.server is None:
                    self.writer = TapeWriter(Path(self.directory))
                else:
                    make_directory(Path(self.directory))
                    shipper = shipper_for(self.directory, self.server)
                    self.writer = TapeWriter(shipper.outbox)
                    shipper.follow(self.writer.id)
                    tell_recording("servers", self.server[0])
                tell_recording("directories", self.directory)
            return self.writer

    def stop(self, error: OSError) -> None:
        # The tape stays open and locked: its process is alive, and must not read as crashed.
        with self._opening:
            if not self.stopped:
                self.stopped = True
                reason = f"can't write to {self.directory}: {error.strerror or error}"
                logger.warning("graphtape: recording stopped, the program goes on: %s", reason)
                tell_recording("stopped", reason)

    def leave_to_parent(self) -> None:
        """A child that kept its parent's tape would also keep the lock that says it's alive."""
        self._opening = threading.RLock()
        if self.writer is not None:
            self.writer.close()
            self.writer = None


_outputs: weakref.WeakSet[Output] = weakref.WeakSet()
_current: Output | None = None
_scrubbers: dict[tuple[object, ...], Scrubber] = {}
_shippers: dict[str, "Shipper"] = {}


def current_output() -> Output:
    global _current
    output, directory, server = _current, settings.directory(), settings.server()
    if output is None or output.directory != directory or output.server != server:
        # Two threads may both get here; each then keeps a tape of its own, which is harmless.
        output = _current = Output(directory, server)
    return output


def shipper_for(directory: str, server: tuple[str, str]) -> "Shipper":
    """One for each directory, which sends to the server named last."""
    from graphtape.shipping.shipper import Shipper

    shipper = _shippers.get(directory) or _shippers.setdefault(
        directory, Shipper(directory, *server)
    )
    shipper.aim(*server)
    return shipper


def active_shipper(directory: str) -> "Shipper | None":
    return _shippers.get(directory)


def current_scrubber() -> Scrubber:
    extra = os.environ.get("GRAPHTAPE_SECRET_PATTERNS", "")
    key = (extra, settings.token, *settings.secret_patterns)
    if key not in _scrubbers:
        patterns = [line for line in extra.splitlines() if line.strip()]
        # One from the environment is found there, by its variable's name.
        if len(token := (settings.token or "").strip()) >= SHORTEST_SECRET:
            patterns.append(re.escape(token))
        try:
            _scrubbers[key] = Scrubber([*settings.secret_patterns, *patterns])
        except re.error as error:
            raise UsageError(f"{error.pattern!r} in GRAPHTAPE_SECRET_PATTERNS: {error}") from None
    return _scrubbers[key]


def flush(timeout: float | None = 30) -> bool:
    """Returns when all that was recorded would survive a power cut, and a team server has it.

    Nothing is queued in the process, so surviving the process's own death needs no call. The
    result is False if the server refused, or had not acknowledged all after `timeout` seconds.
    """
    for output in list(_outputs):
        output.sync()
    if server := settings.server():
        shipper_for(settings.directory(), server)
    return all(shipper.flush(timeout) for shipper in list(_shippers.values()))


def _at_exit() -> None:
    for output in list(_outputs):
        if output.server is not None:
            # This closes the tape, but only once no thread is appending to it.
            output.writer = None
    for shipper in list(_shippers.values()):
        shipper.finish()


def _after_fork() -> None:
    _shippers.clear()
    for output in list(_outputs):
        output.leave_to_parent()


# Registered before the recorder's own hook, so it runs after that has ended the open spans.
atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
