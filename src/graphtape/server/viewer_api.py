"""The routes that the viewer's pages call. They change with the viewer, and are not public."""

import threading
from collections import OrderedDict
from dataclasses import replace

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from graphtape.analysis.run_diff import diff_runs
from graphtape.analysis.view.parts import RunParts
from graphtape.analysis.view.story import exchange_json, run_row, session_row, session_story
from graphtape.formats.files import exporter_for
from graphtape.server.replies import count_of, current_store, filters_of, reply
from graphtape.store.store import Store

_PAGE = 200


class OpenRuns:
    """Keeps the last few runs folded, since scrubbing asks for one part after another."""

    _KEPT = 3

    def __init__(self) -> None:
        self._runs: OrderedDict[str, tuple[str, RunParts]] = OrderedDict()
        self.lock = threading.Lock()

    def get(self, store: Store, reference: str) -> tuple[str, RunParts]:
        """The run's revision and its parts. Call with the lock held."""
        run_id = store.run(reference).id
        # In this order, so that what is kept is never older than its revision says.
        revision = store.revision(run_id)
        run = store.run(run_id)
        revision += f"-{run.resumes}-{run.resumed_by}"
        kept = self._runs.pop(run_id, None)
        self._runs[run_id] = kept if kept and kept[0] == revision else (revision, RunParts(run))
        if len(self._runs) > self._KEPT:
            self._runs.popitem(last=False)
        return self._runs[run_id]


def runs_page(request: Request) -> Response:
    store = current_store(request)
    filters = filters_of(request, "offset")
    offset = count_of(request, "offset") or 0
    counts = store.count_by_status(replace(filters, status=None))
    return reply(
        {
            "offset": offset,
            "rows": [run_row(run) for run in store.runs(filters, _PAGE, offset)],
            "total": counts.get(filters.status, 0) if filters.status else sum(counts.values()),
            "counts": counts,
            "directory": store.location,
            "progress": request.app.state.watcher.progress(),
            **store.facets(),
        }
    )


def run_part(request: Request) -> Response:
    query, open_runs = request.query_params, request.app.state.open_runs
    store = current_store(request)
    with open_runs.lock:
        revision, parts = open_runs.get(store, request.path_params["run"])
        if query.get("known") == revision:
            return Response(status_code=204)
        part = parts.part(request.path_params["part"], query.get("id", ""), query.get("key", ""))
    response = reply(part)
    response.headers["Graphtape-Revision"] = revision
    return response


def exchange(request: Request) -> Response:
    """Apart from the other parts, so that reading a session pushes no open run out."""
    return reply(exchange_json(current_store(request).run(request.path_params["run"])))


def download(request: Request) -> Response:
    exporter = exporter_for(request.query_params.get("format"), None)
    store = current_store(request)
    run = store.run(request.path_params["run"])
    headers = {"Content-Disposition": f'attachment; filename="run-{run.id[:8]}{exporter.suffix}"'}
    return Response(exporter.write(store, run), 200, headers, "application/octet-stream")


def diff(request: Request) -> Response:
    store = current_store(request)
    return reply(diff_runs(*(store.run(request.query_params.get(side, "")) for side in "ab")))


def sessions_page(request: Request) -> Response:
    store = current_store(request)
    offset = count_of(request, "offset") or 0
    rows = [session_row(session) for session in store.sessions(_PAGE, offset)]
    return reply({"offset": offset, "rows": rows, "total": store.count_sessions()})


def session(request: Request) -> Response:
    return reply(session_story(current_store(request).session(request.query_params.get("id", ""))))


ROUTES = [
    Route("/api/viewer/runs", runs_page),
    Route("/api/viewer/runs/{run}/exchange", exchange),
    Route("/api/viewer/runs/{run}/download", download),
    Route("/api/viewer/runs/{run}/{part}", run_part),
    Route("/api/viewer/diff", diff),
    Route("/api/viewer/sessions", sessions_page),
    Route("/api/viewer/session", session),
]
