import sys
from pathlib import Path
from typing import Annotated

import typer

from graphtape.cli.options import RunArgument
from graphtape.errors import UsageError


def export(
    run: RunArgument,
    format: Annotated[
        str | None,
        typer.Option(
            "--format",
            "-f",
            metavar="FORMAT",
            help="tape, html, otlp, events or agenttrace. Default: by FILE's suffix.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Default: named after the run. - is stdout."
        ),
    ] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Send it as OTLP/HTTP here, instead of writing a file."),
    ] = None,
    header: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="For the endpoint. May be repeated."),
    ] = None,
) -> None:
    """Write one run to a file, or send it to an OpenTelemetry endpoint."""
    from graphtape.cli.render.terminal import say
    from graphtape.formats.files import exporter_for, write_file
    from graphtape.store.reading import open_store

    if endpoint is not None:
        if output is not None or format not in (None, "otlp"):
            raise UsageError("--endpoint sends OTLP, and takes no --output or other --format")
        _send(run, endpoint, header or [])
        return
    if header:
        raise UsageError("--header needs --endpoint")
    exporter = exporter_for(format, output)
    store = open_store()
    chosen = store.run(run)
    data = exporter.write(store, chosen)
    if output == Path("-"):
        sys.stdout.buffer.write(data)
    else:
        output = output or Path(f"run-{chosen.id[:8]}{exporter.suffix}")
        write_file(output, data)
        say(f"wrote run {chosen.id[:8]} to {output}")
    if chosen.status == "running":
        say("the run is still going: the file holds it up to now, and imports as crashed")


def _send(run: str, endpoint: str, headers: list[str]) -> None:
    from graphtape.cli.render.terminal import say
    from graphtape.formats.otlp.sending import send
    from graphtape.store.reading import open_store

    chosen = open_store().run(run)
    say(f"sent run {chosen.id[:8]} to {send(chosen, endpoint, headers)}")
