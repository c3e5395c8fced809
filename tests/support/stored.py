"""Looks at what was stored."""

import json
import sqlite3
from contextlib import closing

import zstandard

import graphtape


def last():
    """The newest run, as `show --json` gives it."""
    return json.loads(json.dumps(graphtape.load("last").to_dict(), allow_nan=False))


def spans(run, kind=None, name=None):
    return [s for s in run["spans"] if kind in (None, s["kind"]) and name in (None, s["name"])]


def span(run, name):
    [found] = spans(run, name=name)
    return found


def outline(run):
    """Each span as `kind name`, indented under its parent, with any status but ok."""

    def lines(parent_id, depth):
        for each in run["spans"]:
            if each["parent_id"] == parent_id:
                status = "" if each["status"] == "ok" else f" ({each['status']})"
                yield f"{'  ' * depth}{each['kind']} {each['name']}{status}"
                yield from lines(each["id"], depth + 1)

    return list(lines(None, 0))


def everything_on_disk(directory):
    """Every file's bytes, and the store's compressed cells unpacked."""
    pieces = [path.read_bytes() for path in directory.rglob("*") if path.is_file()]
    if (directory / "store.db").exists():
        with closing(sqlite3.connect(directory / "store.db")) as database:
            cells = database.execute(
                "SELECT events FROM batches UNION ALL SELECT data FROM packs"
                " UNION ALL SELECT text FROM texts"
            )
            pieces += [zstandard.decompress(cell) for (cell,) in cells]
    return b"\n".join(pieces)


def bytes_on_disk(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
