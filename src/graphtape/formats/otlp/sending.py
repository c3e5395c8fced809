"""Sends a run to an OTLP/HTTP endpoint."""

import re
import time
from collections.abc import Sequence
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from graphtape.analysis.run import Run
from graphtape.analysis.text import describe
from graphtape.errors import GraphtapeError, UsageError
from graphtape.formats.otlp import protobuf
from graphtape.formats.otlp.writing import requests

_HEADER = re.compile(r"([\w-]+) *[:=] *([ -~]*)", re.ASCII)
_TRY_AGAIN = (429, 502, 503, 504)
_WAITS = (0.5, 1, 2)
_LONGEST_WAIT = _TIMEOUT = 30


class _NoRedirects(HTTPRedirectHandler):
    """urllib would drop the body, and take the credentials along."""

    def redirect_request(self, *_: object) -> None:
        return None


def send(run: Run, endpoint: str, headers: Sequence[str]) -> str:
    """Returns the address that it was sent to, without a query, which may hold a key."""
    url = _traces_url(endpoint)
    shown = url.partition("?")[0]
    fields = {**dict(map(_header, headers)), "Content-Type": protobuf.MEDIA_TYPE}
    for request in requests(run):
        try:
            answer = _post(Request(url, protobuf.encode_request(request), fields))
        except HTTPError as error:
            raise GraphtapeError(f"{shown} answered {error.code}: {_cause(error)}") from None
        except (OSError, HTTPException, ValueError) as error:
            raise GraphtapeError(
                f"can't reach {shown}: {getattr(error, 'reason', error)}"
            ) from None
        rejected, reason = protobuf.decode_response(answer)
        if rejected:
            raise GraphtapeError(f"{shown} rejected {rejected:,} of the spans: {describe(reason)}")
    return shown


def _traces_url(endpoint: str) -> str:
    try:
        parts = urlsplit(endpoint)
    except ValueError as error:
        raise UsageError(f"the endpoint is not a URL: {error}") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise UsageError("the endpoint must start with http:// or https://")
    if "@" in parts.netloc:
        raise UsageError("give credentials with --header, not in the endpoint")
    return (parts if parts.path.strip("/") else parts._replace(path="/v1/traces")).geturl()


def _header(text: str) -> tuple[str, str]:
    if match := _HEADER.fullmatch(text):
        return match[1], match[2]
    # The text is not repeated, as it is likely to hold a key.
    raise UsageError("a header must be NAME=VALUE, in ASCII and on one line")


def _post(request: Request) -> bytes:
    waits = iter(_WAITS)
    while True:
        try:
            with build_opener(_NoRedirects).open(request, timeout=_TIMEOUT) as response:
                return bytes(response.read(2**20))
        except HTTPError as error:
            if error.code not in _TRY_AGAIN or (wait := next(waits, None)) is None:
                raise
            asked = error.headers.get("Retry-After", "")
            error.close()
            time.sleep(min(float(asked), _LONGEST_WAIT) if asked.isdecimal() else wait)


def _cause(error: HTTPError) -> str:
    with error:
        body = error.read(2**16)
    is_status = error.headers.get_content_type() == protobuf.MEDIA_TYPE
    text = protobuf.decode_status(body) if is_status else body.decode(errors="replace")
    return describe(text or error.reason)
