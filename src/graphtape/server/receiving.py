"""`POST /v1/tapes/{writer}`: takes part of a tape, and says when it is durable."""

import logging
import re
from typing import NamedTuple

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from graphtape.errors import GraphtapeError, UsageError
from graphtape.server.bodies import read_body
from graphtape.server.inspecting import Inspector
from graphtape.server.replies import current_store
from graphtape.shipping.delivery import Receipt, Refusal
from graphtape.store.store import Store
from graphtape.tape.frames import HEADER, Damage, Frame, check_header, read_frames

BODY_LIMIT = 80 * 2**20
"""Room for the largest value that a tape holds."""

_WRITER = re.compile(r"[\w-]{1,100}", re.ASCII)
# What data can cause. A store that is out of order raises others, and the sender tries again.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)

logger = logging.getLogger("graphtape")


class Placed(NamedTuple):
    frame: Frame
    start: int
    end: int


async def receive_tape(request: Request) -> Response:
    writer = request.path_params["writer"]
    if not _WRITER.fullmatch(writer):
        raise UsageError("a writer's name is at most 100 letters, digits and hyphens")
    body = await read_body(request, BODY_LIMIT)
    gone = request.query_params.get("gone") == "1"
    receipt = await run_in_threadpool(lambda: take(current_store(request), writer, body, gone))
    request.app.state.metrics.count_frames(receipt.stored, len(receipt.refused))
    if receipt.refused:
        count, reason = len(receipt.refused), receipt.refused[0].reason
        logger.warning("graphtape: refused %d frames from %s: %a", count, writer, reason)
    return Response(msgspec.json.encode(receipt), media_type="application/json")


def take(store: Store, writer: str, body: bytes, gone: bool) -> Receipt:
    """A bad frame is refused by itself, so that its sender can go on with the rest."""
    receipt = Receipt(0, [], set())
    _store(store, writer, _sound_frames(body, receipt.refused), receipt)
    if gone:
        store.receive(writer, [], gone=True)
    return receipt


def _sound_frames(body: bytes, refused: list[Refusal]) -> list[Placed]:
    try:
        check_header(body)
    except GraphtapeError as error:
        raise UsageError(f"the server can't read the body: {error}") from None
    inspector, sound, start = Inspector(), [], len(HEADER)
    for item, end in read_frames(body, start, finished=True):
        if isinstance(item, Damage):
            refused.append(Refusal(start, end, "it is damaged, or from a later graphtape"))
        elif fault := inspector.fault_in(item):
            refused.append(Refusal(start, end, fault))
        else:
            sound.append(Placed(item, start, end))
        start = end
    if start < len(body):
        refused.append(Refusal(start, len(body), "it is cut short"))
    return sound


def _store(store: Store, writer: str, placed: list[Placed], receipt: Receipt) -> None:
    if not placed:
        return
    try:
        receipt.lacking |= store.receive(writer, [each.frame for each in placed])
        receipt.stored += len(placed)
    except _MALFORMED as error:
        if len(placed) == 1:
            reason = f"the store can't take it ({type(error).__name__})"
            receipt.refused.append(Refusal(placed[0].start, placed[0].end, reason))
        else:
            _store(store, writer, placed[: len(placed) // 2], receipt)
            _store(store, writer, placed[len(placed) // 2 :], receipt)


ROUTES = [Route("/v1/tapes/{writer}", receive_tape, methods=["POST"])]
