"""Totals of spans, kept for each full block of runs, so that a dashboard reads few rows.

A block keeps every latency, so percentiles stay exact. Blocks that a time range cuts through,
and the newest one, are read from the spans.
"""

from collections.abc import Iterable
from typing import Any

from graphtape.store.database import Database, Selection, Sql
from graphtape.store.totals import SPREADS, SUBJECT, SUMS, aggregates

BLOCK_BITS = 14
_GROUP = "agent, environment, status, path"
_MERGED = ", ".join([*(f"sum({name})" for name in SUMS), *(f"group_concat({s})" for s in SPREADS)])
_RUNS = "SELECT key, agent, environment, status FROM run_rows WHERE {}"


def renew(database: Database, changed_keys: Iterable[int]) -> None:
    changed = list({key >> BLOCK_BITS for key in changed_keys})
    if not changed:
        return
    [newest] = database.column(f"SELECT coalesce(max(key), 0) >> {BLOCK_BITS} FROM run_rows")
    rolled = set(database.column("SELECT block FROM blocks"))
    if outdated := [block for block in rolled if block in changed or block >= newest]:
        database.delete("blocks", Sql("block IN ?", [outdated]))
        database.delete("rollups", Sql("block IN ?", [outdated]))
    for block in sorted(set(range(newest)) - rolled.difference(outdated)):
        keys = f"key BETWEEN {block << BLOCK_BITS} AND {((block + 1) << BLOCK_BITS) - 1}"
        database.rows(
            f"INSERT INTO blocks SELECT {block}, min(started_us), max(started_us)"
            f" FROM run_rows WHERE {keys}"
        )
        database.rows(
            f"INSERT INTO rollups SELECT kind, {block}, {_GROUP}, {SUBJECT},"
            f" {aggregates(database, 'span_status')}"
            f" FROM ({_RUNS.format(keys)}) CROSS JOIN span_rows USING (key)"
            f" WHERE kind IN ('node', 'model', 'tool', 'retriever')"
            f" GROUP BY kind, {_GROUP}, {SUBJECT}"
        )


def span_totals(database: Database, kind: str, by: str, selection: Selection) -> list[Any]:
    """One statement, so that it sees one moment."""
    whole = Sql(
        "SELECT block FROM blocks WHERE first_us >= ? AND last_us < ? AND ?",
        (selection.since_us, selection.until_us, selection.by_others is None),
    )
    facets, runs = selection.by_facets, selection.of_runs
    unrolled = _RUNS.format(f"key >> {BLOCK_BITS} NOT IN whole AND {runs.text}")
    columns = ", ".join([*SUMS, *SPREADS])
    return database.rows(
        f"WITH whole AS ({whole.text})"
        f" SELECT {by}, {_MERGED} FROM ("
        f"  SELECT {by}, {columns} FROM rollups WHERE kind = ? AND block IN whole AND {facets.text}"
        f"  UNION ALL SELECT {by}, {aggregates(database, 'span_status')} FROM ("
        f"   SELECT *, {SUBJECT} AS subject FROM ({unrolled}) CROSS JOIN span_rows USING (key)"
        f"  ) WHERE kind = ? GROUP BY {by}"
        f" ) GROUP BY {by}",
        [*whole.parameters, kind, *facets.parameters, *runs.parameters, kind],
    )
