import sys
from typing import Annotated

import typer

from graphtape.cli.options import JsonOption
from graphtape.errors import UsageError

_SHOWN = 200


def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="A SELECT, or - to read stdin.")],
    limit: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help=f"At most this many rows. A table shows {_SHOWN}."),
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The time limit. Default: 10.")
    ] = None,
    csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV that is safe to open in a spreadsheet.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Query the views runs, spans and documents. Read-only."""
    from graphtape.cli.render.result_table import result_lines
    from graphtape.cli.render.terminal import print_json, print_lines, say
    from graphtape.cli.replies import Page
    from graphtape.formats.csv_table import csv_text
    from graphtape.store.reading import open_store, records_of

    if csv and json:
        raise UsageError("give --csv or --json, not both")
    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    result = open_store().sql(query, Page(limit, json or csv, _SHOWN).shown, timeout)
    columns, rows = result["columns"], result["rows"]
    if json:
        print_json(records_of({**result, "truncated": False}))
    elif csv:
        sys.stdout.buffer.write(csv_text(columns, rows).encode())
    else:
        print_lines(result_lines(columns, rows))
    if result["truncated"]:
        say(f"there are more rows than these {len(rows):,}")
