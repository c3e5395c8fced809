"""Runs a user's query on a connection that can read the public views and do nothing else."""

import sqlite3
import time
from contextlib import closing
from typing import Any

from graphtape.errors import UsageError
from graphtape.store import views
from graphtape.store.database import Table
from graphtape.store.limits import LONGEST_CELL, MOST_RESULT_BYTES, too_large, too_slow

_SPAN_SOURCE = (
    "(SELECT key, id AS run_id, agent, environment, started_us FROM run_rows)"
    " JOIN span_rows USING (key)"
)
_HARMLESS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
_REFUSED_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_VIEWED = ("run_rows", "span_rows", "document_rows", "links")
_READABLE = (*views.COLUMNS, "json_each", "json_tree")


def select(uri: str, query: str, most_rows: int, seconds: float) -> Table:
    deadline = time.monotonic() + seconds
    with closing(sqlite3.connect(uri.replace("mode=rw", "mode=ro"), uri=True)) as connection:
        for name, definition in views.definitions(_SPAN_SOURCE, _time_of).items():
            connection.execute(f"CREATE TEMP VIEW {name} AS {definition}")
        # The first use of these declares a table, which the authorizer would take for a write.
        connection.execute("SELECT 1 FROM json_each(1), json_tree(1)").fetchall()
        private = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        connection.execute("PRAGMA query_only = ON")
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, LONGEST_CELL)
        connection.set_authorizer(lambda *asked: _authorize(private, *asked))
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 200)
        try:
            cursor = connection.execute(query)
            rows = _fetch(cursor, most_rows)
        except (sqlite3.Error, ValueError) as error:
            raise _explained(error, deadline, seconds) from None
        if cursor.description is None:
            raise UsageError("the query is empty")
        return Table([column[0] for column in cursor.description], rows)


def _time_of(microseconds: str) -> str:
    """In the form of SQLite's own `datetime`, so that the two compare."""
    return f"strftime('%Y-%m-%d %H:%M:%f', ({microseconds}) / 1000 / 1000.0, 'unixepoch')"


def _authorize(
    private: set[str],
    action: int,
    first: str | None,
    second: str | None,
    database: str | None,
    view: str | None,
) -> int:
    if action == sqlite3.SQLITE_READ:
        # Once a view is merged into the query, a count of its rows names only the table.
        viewed = first in _VIEWED and (view in views.COLUMNS or not second)
        is_own = not second and first not in private and not str(first).startswith("pragma_")
        allowed = viewed or is_own or first in _READABLE
    elif action == sqlite3.SQLITE_FUNCTION:
        allowed = second not in _REFUSED_FUNCTIONS
    else:
        allowed = action in _HARMLESS
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _fetch(cursor: sqlite3.Cursor, most_rows: int) -> list[Any]:
    rows, room = [], MOST_RESULT_BYTES
    for row in cursor:
        rows.append(row)
        room -= sum(len(cell) if isinstance(cell, str | bytes) else 8 for cell in row)
        if room < 0:
            raise too_large()
        if len(rows) == most_rows:
            break
    return rows


def _explained(error: Exception, deadline: float, seconds: float) -> BaseException:
    message = str(error)
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
        # Python swallows a Ctrl+C that is raised in the progress handler.
        return too_slow(seconds) if time.monotonic() > deadline else KeyboardInterrupt()
    if any(
        word in message for word in ("authoriz", "prohibited", "cannot modify", "no such table")
    ):
        message += f". Only SELECT works, and only on {', '.join(views.COLUMNS)}"
    return UsageError(message)
