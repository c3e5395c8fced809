"""The `graphtape` command."""

import os
import sys
from typing import Annotated

import typer

import graphtape
from graphtape.cli.commands import (
    delete,
    demo,
    diff,
    doctor,
    export,
    github,
    import_files,
    list_runs,
    push,
    record,
    replay,
    serve,
    sessions,
    show,
    view,
)
from graphtape.errors import GraphtapeError, UsageError

app = typer.Typer(
    help="A flight recorder for LangGraph agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.command(context_settings={"allow_interspersed_args": False})(record.record)
app.command("list")(list_runs.list_runs)
app.command()(show.show)
app.command()(sessions.sessions)
app.command()(view.view)
app.command()(replay.replay)
app.command()(diff.diff)
app.command("import")(import_files.import_files)
app.command()(export.export)
app.command()(delete.delete)
app.command()(serve.serve)
app.command()(push.push)
app.command()(github.github)
app.command()(doctor.doctor)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"graphtape {graphtape.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    try:
        try:
            app(prog_name="graphtape")
        finally:
            sys.stdout.flush()
    except GraphtapeError as error:
        from graphtape.cli.render.terminal import say

        say(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        # Python would try what is left of the output again at exit, and complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that has gone, as `head` does, is no news.
        if not isinstance(error, BrokenPipeError):
            print(f"graphtape: {error}", file=sys.stderr)
        sys.exit(1)
