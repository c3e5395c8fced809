"""Sends the runs of a local store to a team server."""

import socket
import time
from collections.abc import Iterator
from typing import NamedTuple

from xxhash import xxh64_hexdigest

from graphtape.analysis.run import Run
from graphtape.formats.tape import plain_tape
from graphtape.shipping.client import Client, ServerError
from graphtape.shipping.delivery import Delivery
from graphtape.store.filters import Filters
from graphtape.store.store import Store
from graphtape.tape.frames import HEADER, Frame, read_frames

_REQUEST_BYTES = 2 * 2**20
_RUNS_TOGETHER = 200
_TRIES_WHILE_BUSY = 60


class Pushed(NamedTuple):
    stored: list[str]
    erasable: list[str]
    """Those whose session has no run under way."""
    running: int
    refused: dict[str, str]
    """By run, the reason."""


def push_store(store: Store, client: Client) -> Pushed:
    runs = store.runs(Filters())[::-1]
    ended = [run for run in runs if run.status != "running"]
    place = f"{socket.gethostname()} {store.directory}".encode(errors="replace")
    delivery = Delivery(client, f"push-{xxh64_hexdigest(place)}")
    for frames in _requests(store, ended):
        _send_patiently(delivery, frames)
    refused = {
        frame.run: reason
        for encoded, reason in delivery.refused
        for frame in _frames_in(encoded, 0)
    }
    stored = [run for run in ended if run.id not in refused]
    busy = {run.session_id for run in runs if run.status == "running"}
    erasable = [run.id for run in stored if run.session_id not in busy]
    return Pushed([run.id for run in stored], erasable, len(runs) - len(ended), refused)


def _requests(store: Store, runs: list[Run]) -> Iterator[list[Frame]]:
    """The runs of a session go together, since they share their values."""
    sessions: dict[str, list[Run]] = {}
    for run in runs:
        sessions.setdefault(run.session_id, []).append(run)
    frames: list[Frame] = []
    size = 0
    for session in sessions.values():
        for start in range(0, len(session), _RUNS_TOGETHER):
            if size >= _REQUEST_BYTES:
                yield frames
                frames, size = [], 0
            tape = plain_tape(store, *session[start : start + _RUNS_TOGETHER])
            frames += _frames_in(tape, len(HEADER))
            size += len(tape)
    yield frames


def _frames_in(data: bytes, start: int) -> list[Frame]:
    return [item for item, _ in read_frames(data, start, finished=True) if isinstance(item, Frame)]


def _send_patiently(delivery: Delivery, frames: list[Frame]) -> None:
    for tries_left in reversed(range(_TRIES_WHILE_BUSY)):
        try:
            return delivery.send(frames, gone=True)
        except ServerError as error:
            if not error.retry_after or not tries_left:
                raise
            time.sleep(min(error.retry_after, 30))
    return None
