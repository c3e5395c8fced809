"""The two pages that the server sends. The viewer's script draws all the rest."""

from starlette.requests import Request
from starlette.responses import HTMLResponse

from graphtape.formats.page import page

_STYLESHEET = '<link rel="stylesheet" href="/static/viewer.css">'


async def viewer_page(request: Request) -> HTMLResponse:
    head = _STYLESHEET + '<script defer src="/static/viewer.js"></script>'
    return HTMLResponse(page("graphtape", head, '<div id="root"></div>'))


def locked_page(shared: bool) -> HTMLResponse:
    how = (
        "Add <code>?token=…</code> to this address, with the server's <code>GRAPHTAPE_TOKEN</code>"
        if shared
        else "Open the address that <code>graphtape view</code> printed in your terminal. "
        "It ends in <code>?token=…</code>"
    )
    body = (
        '<main class="notice"><h1>This viewer needs its token</h1>'
        f"<p>{how}, and this browser needs it only once.</p></main>"
    )
    return HTMLResponse(page("graphtape", _STYLESHEET, body), 401, {"WWW-Authenticate": "Bearer"})
