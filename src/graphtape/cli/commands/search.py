from typing import TYPE_CHECKING, Annotated

import typer

from graphtape.cli.filter_options import takes_filters
from graphtape.cli.options import JsonOption

if TYPE_CHECKING:
    from graphtape.store.filters import Filters

_SHOWN = 20


@takes_filters(without=("search",))
def search(
    filters: "Filters",
    text: Annotated[
        list[str],
        typer.Argument(
            metavar="TEXT...", help="Words that a run must all have, or '\"a phrase\"'."
        ),
    ],
    limit: Annotated[
        int | None, typer.Option(min=0, metavar="N", help=f"At most this many. Default: {_SHOWN}.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Find text in messages, tool calls, documents and errors."""
    from graphtape.cli.render.hits import hit_lines
    from graphtape.cli.render.terminal import print_json, print_lines
    from graphtape.cli.replies import Page, say_none
    from graphtape.store.reading import open_store

    store, page = open_store(), Page(limit, json=False, default=_SHOWN)
    hits = store.search(filters.narrowed(search=" ".join(text)), page.wanted)
    if json:
        print_json(hits[: page.shown])
    elif hits:
        print_lines(hit_lines(hits[: page.shown]))
    else:
        say_none(store, "nothing matches")
    page.say_if_more(len(hits), "newest")
