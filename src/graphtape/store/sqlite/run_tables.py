"""Writes and removes all the rows that one run has."""

from collections.abc import Mapping, Sequence

from graphtape.analysis.failures import Failure
from graphtape.store.database import Database, Sql
from graphtape.store.indexed import read_indexed
from graphtape.store.rows import RUN_FACETS, SPAN_COLUMNS, Derived, RunRow

_AT_ONCE = 500


def add(database: Database, runs: Sequence[Derived], keys: Mapping[str, int]) -> list[int]:
    """A run keeps its key from `keys`. Returns the keys of all."""
    last = database.column("SELECT key + span_count FROM run_rows ORDER BY key DESC LIMIT 1")
    sizes = {rows.run.id: rows.run.span_count for rows in runs}
    free = max([1, *last, *(key + sizes[run_id] for run_id, key in keys.items())])
    keyed: dict[int, Derived] = {}
    for rows in runs:
        keyed[keys.get(rows.run.id, free)] = rows
        free += 0 if rows.run.id in keys else rows.run.span_count
    # The text index writes itself out whenever a key is lower than the one before.
    ordered = sorted(keyed.items())

    database.put("run_rows", ("key", *RunRow._fields), [(key, *rows.run) for key, rows in ordered])
    database.put("texts", ("key", "text"), [(key, rows.text) for key, rows in ordered])
    spans = [(key, n, *span) for key, rows in ordered for n, span in enumerate(rows.spans)]
    database.put("span_rows", ("key", "position", *SPAN_COLUMNS), spans)
    errors = [
        (key, rows.run.id, *rows.run.facets, *failure)
        for key, rows in ordered
        for failure in rows.failures
    ]
    database.put("error_rows", ("key", "run_id", *RUN_FACETS, *Failure._fields), errors)
    database.put("words", ("rowid", "body"), [(key, rows.words) for key, rows in ordered])
    return list(keyed)


def remove(database: Database, run_ids: Sequence[str]) -> dict[str, int]:
    """Returns the keys that they had."""
    query = "SELECT id, key FROM run_rows WHERE id IN ? ORDER BY key"
    keys: dict[str, int] = dict(database.rows(query, [list(run_ids)])) if run_ids else {}
    ordered = list(keys.values())
    for start in range(0, len(ordered), _AT_ONCE):
        some = [ordered[start : start + _AT_ONCE]]
        texts = database.rows("SELECT key, text FROM texts WHERE key IN ? ORDER BY key", some)
        forgotten = [("delete", key, read_indexed(text).words()) for key, text in texts]
        database.put("words", ("words", "rowid", "body"), forgotten)
        for table in ("run_rows", "texts", "span_rows", "error_rows"):
            database.delete(table, Sql("key IN ?", some))
    if keys:
        database.delete("document_rows", Sql("run_id IN ?", [list(keys)]))
    return keys
