"""Decides who is answered: Host, Origin and token, checked before any route sees a request."""

import re
import secrets
from urllib.parse import quote, unquote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphtape.server.pages import locked_page
from graphtape.server.tokens import Access

# Any port, since a tunnel may forward another. Any other name may be a DNS rebinding.
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d{1,5})?", re.IGNORECASE)
_PORT = re.compile(r":([0-9]{1,5})$")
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
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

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
        access = self._access
        if not access.shared and not _LOOPBACK.fullmatch(request.headers.get("host", "")):
            return JSONResponse({"error": "the Host must be 127.0.0.1 or localhost"}, 403)
        if not self._is_from_own_page(request):
            return JSONResponse({"error": "requests from other origins are refused"}, 403)
        path = request.scope["path"]
        if path in _OPEN_PATHS:
            return None

        is_api = path.startswith(("/api/", "/v1/", "/metrics"))
        if not is_api and _same(request.query_params.get("token", ""), access.token):
            return self._admitted(request)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        cookie = unquote(request.cookies.get(_cookie_name(request), ""))
        if _same(bearer, access.token) or _same(cookie, access.token):
            return None
        opened = tuple(paths for token, paths in access.limited if _same(bearer, token))
        if path.startswith(opened):
            return None
        if opened:
            may = "send runs, and not read them" if "/v1/" in opened else "read the metrics"
            return JSONResponse({"error": f"this token may only {may}"}, 403)
        if not is_api:
            return locked_page(access.shared)
        error = "the token is missing or wrong"
        if not access.shared:
            error += ": open the address that `graphtape view` printed"
        return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})

    def _is_from_own_page(self, request: Request) -> bool:
        headers = request.headers
        own = [None, f"http://{headers.get('host')}"]
        if self._access.shared:
            # A proxy may rewrite the Host. No page can forge this header.
            if "sec-fetch-site" in headers and "origin" in headers:
                return headers["sec-fetch-site"] == "same-origin"
            own.append(f"https://{headers.get('host')}")
        return headers.get("origin") in own

    def _admitted(self, request: Request) -> Response:
        response = RedirectResponse(_without_token(request), 303)
        response.set_cookie(
            _cookie_name(request),
            quote(self._access.token, safe=""),
            httponly=True,
            samesite="lax",
            # Whoever forges this header only makes their own cookie stricter.
            secure=request.headers.get("x-forwarded-proto", "").startswith("https"),
        )
        return response


def _same(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), token.encode())


def _cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and each viewer has a token of its own."""
    port = _PORT.search(request.headers.get("host", ""))
    return f"graphtape-{port[1] if port else 80}"


def _without_token(request: Request) -> str:
    """One leading slash only: with two, the rest would name another host."""
    path = "/" + quote(request.scope["path"].lstrip("/"))
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    return f"{path}?{query}" if query else path
