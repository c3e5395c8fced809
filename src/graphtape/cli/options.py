"""Arguments that several commands share."""

from typing import Annotated

import typer

RUN_HELP = "A run's id, a unique prefix of one, or `last`."

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, with values in full.")]
LimitOption = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="At most this many. Default: 50, or all with --json."),
]
