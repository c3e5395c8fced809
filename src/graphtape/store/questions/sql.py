"""A user's own query."""

from math import isfinite
from typing import Any

from graphtape.errors import UsageError
from graphtape.store import limits
from graphtape.store.database import Database
from graphtape.store.filters import storable
from graphtape.store.upkeep import fill_documents


def sql(database: Database, query: str, limit: int | None, seconds: float | None) -> dict[str, Any]:
    seconds = limits.SECONDS if seconds is None else seconds
    if not 0 < seconds <= limits.MOST_SECONDS:
        raise UsageError(f"the time limit must be above 0 and at most {limits.MOST_SECONDS:g} s")
    if len(query) > limits.LONGEST_QUERY:
        raise UsageError(f"a query can have up to {limits.LONGEST_QUERY:,} characters")
    if "documents" in query.lower():
        fill_documents(database)
    most = limits.MOST_ROWS if limit is None else min(limit, limits.MOST_ROWS)
    columns, rows = database.select(storable(query.removeprefix("\ufeff")), most + 1, seconds)
    plain = [[_plain(cell) for cell in row] for row in rows[:most]]
    return {"columns": columns, "rows": plain, "truncated": len(rows) > most}


def _plain(cell: Any) -> Any:
    if cell is None or isinstance(cell, str | int):
        return cell
    if isinstance(cell, float):
        return cell if isfinite(cell) else None
    if isinstance(cell, list | tuple):
        return list(map(_plain, cell))
    if isinstance(cell, dict):
        return {str(key): _plain(value) for key, value in cell.items()}
    return cell.hex() if isinstance(cell, bytes) else str(cell)
