"""The thread that ships an outbox. The program's own threads never touch the network."""

import logging
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from random import SystemRandom

from graphtape.errors import GraphtapeError
from graphtape.shipping.client import Client, ServerError
from graphtape.shipping.consignment import ship
from graphtape.shipping.outbox import dead_writers, outbox_of, tapes_of

EXIT_SECONDS = 2
_PAUSE_SECONDS = 0.5
_SWEEP_SECONDS = 5
_LONGEST_BACK_OFF = 15
_LONGEST_RETRY_AFTER = 300

# Not the module's generator, which the program may have seeded.
_random = SystemRandom()
logger = logging.getLogger("graphtape")


class Shipper:
    """Works in rounds: this process's tapes, then those that dead processes left."""

    def __init__(self, directory: str, url: str, token: str, *, quiet: bool = False) -> None:
        self.outbox = outbox_of(directory)
        self.error: Exception | None = None
        """Why the latest round failed."""
        self._client = Client(url, token)
        self.writers: set[str] = set()
        """Those of this process."""
        self._reached: dict[str, tuple[int, int]] = {}
        self._changed = threading.Condition()
        # Each wait takes a number, and a round answers the numbers taken before it began.
        self._asked = self._own_sent = self._all_sent = self._failed = 0
        self._waiting = 0
        self._sweep_at = 0.0
        self._started = False
        self._said: set[bool] = {True, False} if quiet else set()
        workers = sys.modules.get("multiprocessing.util")
        if workers and workers.process.parent_process():
            # A worker of multiprocessing leaves by os._exit, which runs no atexit hook.
            workers.Finalize(None, self.finish, exitpriority=-100)

    def aim(self, url: str, token: str) -> None:
        self._client = Client(url, token)

    def follow(self, writer: str) -> None:
        with self._changed:
            self.writers.add(writer)
            self._wake()

    def flush(self, seconds: float | None, *, through_outage: bool = True) -> bool:
        """Waits until the outbox is shipped. Returns whether this process's part of it is."""
        return self._wait(seconds, through_outage) <= self._own_sent

    def finish(self, seconds: float | None = EXIT_SECONDS) -> bool:
        """Returns whether all is shipped. Gives up at once on a server that is down."""
        done = self._wait(seconds, through_outage=False) <= self._all_sent
        if not done and not self._said:
            self._say(ServerError("the server has not acknowledged everything in time"))
        return done

    def _wait(self, seconds: float | None, through_outage: bool) -> int:
        def is_hopeless() -> bool:
            error = self.error
            if not isinstance(error, ServerError):
                return error is not None
            return not (error.passing and (through_outage or error.retry_after))

        def is_over() -> bool:
            return self._all_sent >= number or (self._failed >= number and is_hopeless())

        with self._changed:
            self._asked = number = self._asked + 1
            self._waiting += 1
            try:
                if self._wake():
                    self._changed.wait_for(is_over, seconds)
            finally:
                self._waiting -= 1
        return number

    def _wake(self) -> bool:
        """Whether there is a thread. Python starts none once it is shutting down."""
        self._changed.notify_all()
        if not self._started:
            with suppress(RuntimeError):
                threading.Thread(target=self._work, name="graphtape", daemon=True).start()
                self._started = True
        return self._started

    def _work(self) -> None:
        if hasattr(signal, "pthread_sigmask"):
            # Signals are for the program's threads, and SIGPIPE from a socket here could kill it.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        back_off = _PAUSE_SECONDS
        while True:
            number = self._asked
            try:
                pause = _PAUSE_SECONDS if self._round(number) else 0
                self.error, back_off = None, _PAUSE_SECONDS
            except Exception as error:
                self._fail(number, error)
                pause = back_off * _random.uniform(0.5, 1)
                back_off = min(back_off * 2, _LONGEST_BACK_OFF)
            self._rest(number, pause)

    def _round(self, number: int) -> bool:
        """False if it stopped short: a backlog must not keep live runs from showing."""
        for writer in self.writers.copy():
            if not tapes_of(self.outbox, writer):
                self.writers.discard(writer)
                continue
            for _ in ship(self.outbox, writer, self._client, self._reached):
                pass
        self._own_sent = number
        if number > self._all_sent or time.monotonic() >= self._sweep_at:
            if not self._sweep(time.monotonic() + _PAUSE_SECONDS):
                return False
            self._sweep_at = time.monotonic() + _SWEEP_SECONDS
        with self._changed:
            self._all_sent = number
            self._changed.notify_all()
        return True

    def _sweep(self, deadline: float) -> bool:
        writers = dead_writers(self.outbox)
        # So that one tape on which the server always fails doesn't hold up the rest.
        _random.shuffle(writers)
        for writer in writers:
            try:
                with closing(ship(self.outbox, writer, self._client, self._reached)) as steps:
                    if any(time.monotonic() > deadline for _ in steps):
                        return False
            except ServerError:
                raise
            except (GraphtapeError, OSError):
                # Another user's tape, or a later version's. `graphtape doctor` shows what waits.
                continue
        return True

    def _fail(self, number: int, error: Exception) -> None:
        retry_after = error.retry_after if isinstance(error, ServerError) else 0
        # A server that says when to come back is only busy.
        if not retry_after:
            self._say(error)
        with self._changed:
            self.error, self._failed = error, number
            self._changed.notify_all()
        time.sleep(min(retry_after, _LONGEST_RETRY_AFTER))

    def _rest(self, number: int, pause: float) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self.writers or self.error or self._asked > self._all_sent
            )
            pause = min(pause, _PAUSE_SECONDS) if self._waiting else pause
            self._changed.wait_for(lambda: self._asked > number, pause)

    def _say(self, error: Exception) -> None:
        """Once for outages, and once for what needs somebody to change a setting."""
        passing = isinstance(error, ServerError) and error.passing
        if passing not in self._said:
            self._said.add(passing)
            message = "graphtape: %s. Runs are kept in %s and shipped when possible"
            logger.warning(message, error, self.outbox)
