"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

RUN_HELP = "RUN is a run's id, a unique prefix of one, or `last`."


def count_option(name: str, least: int = 0, most: int | None = None, **settings: Any) -> Decorator:
    return click.option(name, type=click.IntRange(least, most), metavar="N", **settings)


json_option = click.option("--json", is_flag=True, help="Print JSON, with values in full.")
limit_option = count_option("--limit", help="At most this many. Default: 50, or all with --json.")
