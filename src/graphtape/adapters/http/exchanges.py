"""One request and its response as a span, whichever client made it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Self

from graphtape.adapters.http import bodies
from graphtape.adapters.http.parents import response_bodies, span_here
from graphtape.adapters.http.sdks import sdk_call
from graphtape.record.guard import guarded
from graphtape.record.recorder import Live, OpenSpan
from graphtape.tape.wire import MAX_LENGTH, STREAMED, cut, unrecorded

Headers = Iterable[tuple[str, str]]

_TRACERS = ("langsmith-py", "OTel-OTLP")
"""Their user agents. They may upload from inside a callback."""


class Tee:
    """Keeps the chunks of a body as they pass, up to the size that a tape holds."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._size = 0
        self.complete = False

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size <= MAX_LENGTH:
            self._chunks.append(chunk)

    def finish(self, error: BaseException | None = None, *, complete: bool = True) -> None:
        self.complete |= complete

    def whole(self) -> bytes | None:
        return b"".join(self._chunks) if self._size <= MAX_LENGTH else None


class Exchange:
    def __init__(self, parent: OpenSpan, request: Live) -> None:
        self._request = request
        place = request["url"].partition("?")[0].partition("://")[2]
        content = {"input": request, "name": f"{request['method']} {place}"}
        self.span = parent.child("http", "http", {}, content)
        call = sdk_call.get()
        self._call = call if call is not None and call.span is parent else None
        self.sent: Tee | None = None
        """For a request whose body is a stream, and so is not known beforehand."""
        self.received = Tee()
        self._finished = False
        self._response: dict[str, Any] | None = None
        self._decode: Callable[[bytes], bytes] = bytes

    @guarded
    def responded(self, status: int, headers: Headers, decode: Callable[[bytes], bytes]) -> None:
        self._response = {"status": status, "headers": bodies.kept_headers(headers)}
        self._decode = decode

    def keep_encoding(self, encoding: str, decode: Callable[[bytes], bytes]) -> None:
        """For a program that reads the body compressed. It is still kept decoded."""
        if self._response is not None:
            self._response["headers"]["content-encoding"] = encoding
            self._decode = decode

    @guarded
    def finish(self, error: BaseException | None = None, *, complete: bool = True) -> None:
        if self._finished:
            return
        self._finished = True
        facts: dict[str, Any] = {}
        content: Live = {}
        if self.sent and self.sent.complete and (sent := self.sent.whole()) is not None:
            content["input"] = {**self._request, "body": bodies.request_body(sent)}
        if (response := self._response) is not None:
            facts["status_code"] = response["status"]
            content["output"] = response = {**response, "body": self._body(response["headers"])}
            if error is not None or not complete:
                facts["partial"] = True
        self.received = Tee()
        if error is not None:
            self.span.raised(error, facts, content)
        elif response is not None and response["status"] >= 400:
            content["error_message"] = f"HTTP {response['status']}"
            self.span.end("error", facts, content)
        else:
            self.span.end("ok", facts, content)
        if response is not None and response["status"] < 300:
            response_bodies.get(self.span.parent, []).append(response["body"])
            if self._call is not None:
                self._call.replied(response["body"], error, complete)

    def _body(self, headers: dict[str, str]) -> object:
        raw = self.received.whole()
        if raw is None:
            return cut(f"a body of more than {MAX_LENGTH:,} bytes")
        body: str | bytes | None = None
        # Each codec has errors of its own, and the program meets the same one.
        with suppress(Exception):
            body = bodies.as_text(self._decode(raw))
        if body is None:
            return unrecorded("a body that could not be decoded")
        if "event-stream" in headers.get("content-type", ""):
            # A stream that was left early may end inside a character.
            text = body if isinstance(body, str) else body.decode(errors="ignore")
            return bodies.without_streamed_secrets(text, self.span.run.memory.scrubber)
        return body


class Attempt:
    """Entered while a client sends a request, whether or not that is recorded."""

    def __init__(self, exchange: Exchange | None, follow: Callable[[Exchange, Any], None]) -> None:
        self.exchange, self._follow = exchange, follow

    def __enter__(self) -> Self:
        return self

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        if self.exchange is not None and error is not None:
            self.exchange.finish(error)

    def gave(self, response: Any) -> Any:
        if self.exchange is not None:
            self._follow(self.exchange, response)
        return response


@guarded
def parent_of_request() -> OpenSpan | None:
    """None outside a run: other tools' traffic is not recorded."""
    return span_here()


@guarded
def begin(
    parent: OpenSpan, method: str, url: str, headers: Headers, body: bytes | None
) -> Exchange | None:
    written = STREAMED if body is None else bodies.request_body(body)
    request: Live = {"method": method, "url": url, "headers": bodies.kept_headers(headers)}
    agent = request["headers"].get("user-agent", "")
    if agent.startswith(_TRACERS) and (method != "GET" or url.endswith("/info")):
        return None
    return Exchange(parent, {**request, "body": written})
