"""Decides who is answered: Host, Origin and token, checked before any route sees a request."""

import re
import secrets
from urllib.parse import quote, unquote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphtape.server.pages import locked_page

# Any port, since a tunnel may forward another. Any other name may be a DNS rebinding.
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::(\d{1,5}))?", re.IGNORECASE)
_OPEN_PATHS = ("/healthz", "/static/viewer.css")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; font-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    # A deleted run must not live on in the browser's cache.
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._intercept(Request(scope)) or self._app
        await answer(scope, receive, send_guarded)

    def _intercept(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        loopback = _LOOPBACK.fullmatch(host)
        if loopback is None:
            return JSONResponse({"error": "the Host must be 127.0.0.1 or localhost"}, 403)
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return JSONResponse({"error": "requests from other origins are refused"}, 403)
        path = request.scope["path"]
        if path in _OPEN_PATHS:
            return None

        # Browsers share cookies between ports, and each viewer has a token of its own.
        cookie = f"graphtape-{loopback[1] or 80}"
        is_api = path.startswith(("/api/", "/v1/"))
        if not is_api and self._accepts(request.query_params.get("token", "")):
            response = RedirectResponse(_without_token(request), 303)
            response.set_cookie(cookie, quote(self._token, safe=""), httponly=True, samesite="lax")
            return response
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self._accepts(bearer.strip()):
            return None
        if self._accepts(unquote(request.cookies.get(cookie, ""))):
            return None
        if not is_api:
            return locked_page()
        error = "the token is missing or wrong: open the address that `graphtape view` printed"
        return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})

    def _accepts(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(errors="replace"), self._token.encode())


def _without_token(request: Request) -> str:
    """One leading slash only: with two, the rest would name another host."""
    path = "/" + quote(request.scope["path"].lstrip("/"))
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    return f"{path}?{query}" if query else path
