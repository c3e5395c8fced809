"""Packs of values, read for many sessions at once, since a query takes milliseconds."""

from collections.abc import Collection, Iterable
from typing import Any

from graphtape.store.database import Database, Packs

_SELECT = "SELECT scope, digests, data FROM packs WHERE"
_DIGEST_BYTES = 8
_READ_AHEAD = 200
"""Packs of a session. Older ones are fetched if they are needed."""


class ClickHousePacks(Packs):
    def __init__(self, database: Database, scopes: Collection[int]) -> None:
        super().__init__()
        self._database = database
        self._likely = list(scopes)
        self._by_scope: dict[int, dict[bytes, bytes]] = {}

    def known(self, scope: int, digests: Collection[bytes]) -> Collection[bytes]:
        return self._at_hand(scope).keys() & digests

    def holding(self, scope: int, digest: bytes) -> bytes | None:
        if digest not in self._at_hand(scope):
            query = f"{_SELECT} scope = ? AND position(digests, ?)"
            self._keep(self._database.rows(query, [scope, digest]))
        return self._by_scope[scope].get(digest)

    def _at_hand(self, scope: int) -> dict[bytes, bytes]:
        if scope not in self._by_scope:
            scopes, self._likely = [scope, *self._likely], []
            rows = self._database.rows(
                f"{_SELECT} scope IN ? ORDER BY id DESC LIMIT ? BY scope",
                [scopes, _READ_AHEAD],
            )
            self._by_scope.update({each: {} for each in scopes})
            self._keep(rows)
        return self._by_scope[scope]

    def _keep(self, rows: Iterable[Any]) -> None:
        for scope, digests, data in rows:
            starts = range(0, len(digests), _DIGEST_BYTES)
            self._by_scope[scope].update({digests[n : n + _DIGEST_BYTES]: data for n in starts})
