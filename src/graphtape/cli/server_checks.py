"""What `graphtape doctor` checks about a team server."""

from collections.abc import Iterator

from graphtape.cli.checks import Check
from graphtape.cli.render.figures import counted
from graphtape.shipping.client import Client, ServerError
from graphtape.shipping.delivery import Delivery
from graphtape.shipping.outbox import REFUSED, dead_writers, outbox_of
from graphtape.tape.files import list_tapes


def check_server(server: tuple[str, str] | None, directory: str) -> Iterator[Check]:
    if server is not None:
        yield _access(Client(*server, timeout=10))
    outbox = outbox_of(directory)
    dead = set(dead_writers(outbox))
    if waiting := sum(name.writer in dead for name in list_tapes(outbox)):
        how = "graphtape push" if server else "set GRAPHTAPE_URL and GRAPHTAPE_TOKEN, and push"
        yield "warning", f"{counted(waiting, 'tape')} in {outbox} to be shipped: {how}"
    if list_tapes(outbox / REFUSED):
        yield "warning", f"a server refused the events in {outbox / REFUSED}: push says why"


def _access(client: Client) -> Check:
    try:
        Delivery(client, "doctor").send(b"")
    except ServerError as error:
        return "problem", str(error)
    try:
        client.request("/api/runs?limit=0")
    except ServerError as error:
        if error.status != 403:
            return "problem", str(error)
        return "ok", f"{client.url} answers, and the token may send but not read"
    return "ok", f"{client.url} answers, and the token may send and read"
