"""Packs of values, and the index from a value's digest to its pack."""

from collections.abc import Collection, Sequence

from graphtape.store.database import Database, Pack, Packs, Sql


class SqlitePacks(Packs):
    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database

    def known(self, scope: int, digests: Collection[bytes]) -> Collection[bytes]:
        if not self._database.rows("SELECT 1 FROM digests WHERE scope = ? LIMIT 1", [scope]):
            return ()
        wanted, known = list(digests), set[bytes]()
        for start in range(0, len(wanted), 500):
            some = wanted[start : start + 500]
            marks = ",".join("?" * len(some))
            query = f"SELECT digest FROM digests WHERE scope = ? AND digest IN ({marks})"
            known.update(self._database.column(query, (scope, *some)))
        return known

    def holding(self, scope: int, digest: bytes) -> bytes | None:
        found = self._database.rows(
            "SELECT data FROM digests JOIN packs ON pack = id WHERE scope = ? AND digest = ?",
            (scope, digest),
        )
        return found[0][0] if found else None


def put_packs(database: Database, packs: Sequence[Pack]) -> None:
    [first] = database.column("SELECT coalesce(max(id), 0) + 1 FROM packs")
    database.put("packs", ("id", "data"), list(enumerate((pack.data for pack in packs), first)))
    rows = [
        (pack.scope, digest, number)
        for number, pack in sorted(enumerate(packs, first), key=lambda pair: pair[1].scope)
        for digest in sorted(pack.digests)
    ]
    database.put("digests", ("scope", "digest", "pack"), rows)


def remove_packs(database: Database, scopes: Collection[int]) -> None:
    chosen = [list(scopes)]
    database.delete("packs", Sql("id IN (SELECT pack FROM digests WHERE scope IN ?)", chosen))
    database.delete("digests", Sql("scope IN ?", chosen))
