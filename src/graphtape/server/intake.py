"""Stores uploads. Those that arrive during one write share the next, as databases like it."""

import asyncio
from dataclasses import dataclass, replace
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool

from graphtape.server.live import Watcher
from graphtape.shipping.delivery import Receipt, Refusal
from graphtape.store.importing import Shipment
from graphtape.store.store import Store
from graphtape.tape.frames import Frame

# What data can cause. A store that is out of order raises others, and the sender tries again.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


class Placed(NamedTuple):
    frame: Frame
    start: int
    end: int


@dataclass
class Upload:
    writer: str
    frames: list[Placed]
    gone: bool
    receipt: Receipt


class Intake:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._writing = asyncio.Lock()
        self._next: tuple[list[Upload], asyncio.Task[None]] | None = None

    async def take(self, upload: Upload) -> Receipt:
        """Returns once it is durable."""
        if self._next is None:
            together: list[Upload] = []
            self._next = together, asyncio.create_task(self._write(together))
        together, written = self._next
        together.append(upload)
        await asyncio.shield(written)
        return upload.receipt

    async def _write(self, uploads: list[Upload]) -> None:
        async with self._writing:
            self._next = None
            await run_in_threadpool(lambda: _store(self._watcher.caught_up(), uploads))


def _store(store: Store, uploads: list[Upload]) -> None:
    """What inspection let through and the store still can't take is found by halving."""
    shipments = [Shipment(u.writer, [each.frame for each in u.frames], u.gone) for u in uploads]
    try:
        lacking = store.receive_many(shipments)
    except _MALFORMED as error:
        if len(uploads) > 1:
            for upload in uploads:
                _store(store, [upload])
        elif uploads[0].frames:
            _store_in_parts(store, uploads[0], error)
        else:
            raise
        return
    for upload in uploads:
        upload.receipt.stored += len(upload.frames)
        if lacking:
            sessions = {each.frame.session or each.frame.run for each in upload.frames}
            upload.receipt.lacking |= lacking & sessions


def _store_in_parts(store: Store, upload: Upload, error: Exception) -> None:
    frames, middle = upload.frames, len(upload.frames) // 2
    if middle:
        _store(store, [replace(upload, frames=frames[:middle], gone=False)])
    else:
        reason = f"the store can't take it ({type(error).__name__})"
        upload.receipt.refused.append(Refusal(frames[0].start, frames[0].end, reason))
    _store(store, [replace(upload, frames=frames[middle or 1 :])])
