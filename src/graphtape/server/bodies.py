"""Reads a request's body, with a limit on its size both as sent and once decompressed."""

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request

from graphtape.errors import GraphtapeError, UsageError
from graphtape.formats.compression import DECOMPRESSORS, TooLargeError, expanded


class RefusedBodyError(GraphtapeError):
    """Sending the same body again won't help."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


async def read_body(request: Request, limit: int) -> bytes:
    """Raises RefusedBodyError with 400 if damaged, 413 if too large, 415 for another encoding."""
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding != "identity" and encoding not in DECOMPRESSORS:
        known = " or ".join(DECOMPRESSORS)
        raise RefusedBodyError(415, f"the Content-Encoding must be {known}, not {encoding[:40]!r}")
    body = await _as_sent(request, limit)
    if encoding == "identity":
        return body
    try:
        return await run_in_threadpool(expanded, body, encoding, limit)
    except TooLargeError as error:
        raise RefusedBodyError(413, str(error)) from None
    except UsageError as error:
        raise RefusedBodyError(400, str(error)) from None


async def _as_sent(request: Request, limit: int) -> bytes:
    too_large = RefusedBodyError(413, f"the body is larger than {limit:,} bytes")
    # The HTTP server has already refused a length that is not a number.
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            if size > limit:
                raise too_large
            chunks.append(chunk)
    except ClientDisconnect:
        raise RefusedBodyError(400, "the body is cut short") from None
    return b"".join(chunks)
