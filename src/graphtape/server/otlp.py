"""`POST /v1/traces`, by the OTLP/HTTP specification. See docs/opentelemetry.md."""

import logging
import time
from collections.abc import Iterator
from types import ModuleType

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from graphtape.errors import GraphtapeError, UsageError
from graphtape.formats import json_lines
from graphtape.formats.compression import TooLargeError
from graphtape.formats.otlp import json_encoding
from graphtape.formats.otlp.receiving import Translated, give_up_on_roots, translate
from graphtape.formats.otlp.wire import WireSpan
from graphtape.server.bodies import RefusedBodyError, read_body
from graphtape.server.replies import current_store, reply

logger = logging.getLogger("graphtape")

MAX_BODY = 64 * 2**20
_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_SWEEP_SECONDS = 60
_RPC_CODES = {400: 3, 413: 8, 415: 12, 503: 14}


async def receive_traces(request: Request) -> Response:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in (_JSON, _PROTOBUF):
        return _refusal(None, 415, f"the Content-Type must be {_PROTOBUF} or {_JSON}")
    try:
        protobuf = _protobuf() if media_type == _PROTOBUF else None
    except GraphtapeError as error:
        # Exporters seldom show a refusal's text, so the person running this is told too.
        logger.warning("graphtape: %s", error)
        return _refusal(None, 415, str(error))
    try:
        body = await read_body(request, MAX_BODY)
        spans = protobuf.decode_request(body) if protobuf else _from_json(body)
        _, rejected, reason = await run_in_threadpool(_store, request, spans)
    except RefusedBodyError as error:
        return _refusal(protobuf, error.status, str(error))
    except GraphtapeError as error:
        # The store is locked, or its disk is full. Exporters try again on this status.
        logger.warning("graphtape: could not store spans: %s", error)
        return _refusal(protobuf, 503, str(error))
    if protobuf:
        return Response(
            protobuf.encode_response(rejected, json_encoding.utf8(reason)), media_type=_PROTOBUF
        )
    partial = {"rejectedSpans": str(rejected), "errorMessage": reason}
    return reply({"partialSuccess": partial} if rejected else {})


def _protobuf() -> ModuleType:
    from graphtape.formats.otlp import protobuf

    return protobuf


def _from_json(body: bytes) -> Iterator[WireSpan]:
    try:
        value = json_lines.parsed(json_lines.text_of(body))
    except GraphtapeError as error:
        raise UsageError(f"the body's {error}") from None
    try:
        yield from json_encoding.decode_request(value)
    except UsageError as error:
        raise UsageError(f"the body {error}") from None


def _store(request: Request, spans: Iterator[WireSpan]) -> Translated:
    """Returns once the spans are durable."""
    try:
        translated = translate(spans)
    except GraphtapeError as error:
        status = 413 if isinstance(error, TooLargeError) else 400
        raise RefusedBodyError(status, str(error)) from None
    store, state = current_store(request), request.app.state
    if translated.parts:
        store.merge(translated.parts)
    if time.monotonic() >= getattr(state, "next_sweep", 0):
        state.next_sweep = time.monotonic() + _SWEEP_SECONDS
        give_up_on_roots(store)
    return translated


def _refusal(protobuf: ModuleType | None, status: int, message: str) -> Response:
    """The body is a `google.rpc.Status`, in the request's encoding."""
    if protobuf:
        body = protobuf.encode_status(_RPC_CODES[status], json_encoding.utf8(message))
        return Response(body, status, media_type=_PROTOBUF)
    return reply({"code": _RPC_CODES[status], "message": message}, status)


ROUTES = [Route("/v1/traces", receive_traces, methods=["POST"])]
