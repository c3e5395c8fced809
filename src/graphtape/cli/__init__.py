"""The `graphtape` command."""

import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

import graphtape
from graphtape.cli.render.progress import progress_shown
from graphtape.cli.render.terminal import say
from graphtape.errors import GraphtapeError, UsageError

# In the order of the help. Each is the function of its own module in `commands`.
_COMMANDS = (
    "demo", "record", "list", "show", "sessions", "search", "stats", "errors", "waiting", "sql",
    "view", "replay", "diff", "import", "export", "delete", "serve", "push", "github", "doctor",
)  # fmt: skip
_FUNCTIONS = {"list": "list_runs", "import": "import_files"}
_SETTINGS = {
    "record": {"allow_interspersed_args": False},
    # A query may begin with a `--` comment.
    "sql": {"ignore_unknown_options": True},
}


def app_for(arguments: list[str]) -> typer.Typer:
    """Typer takes a while over each command, so it is given only the one that was asked for."""
    app = typer.Typer(
        help="A flight recorder for LangGraph agents.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
        callback=_options,
    )
    for name in [name for name in arguments[:1] if name in _COMMANDS] or _COMMANDS:
        function = _FUNCTIONS.get(name, name)
        command = getattr(import_module(f"graphtape.cli.commands.{function}"), function)
        app.command(name, context_settings=_SETTINGS.get(name))(command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"graphtape {graphtape.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    # Looking for cycles among freshly imported modules would take a seventh of a short command.
    gc.set_threshold(50_000)
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    try:
        try:
            with progress_shown():
                app_for(sys.argv[1:])(prog_name="graphtape")
        finally:
            gc.freeze()
            sys.stdout.flush()
    except GraphtapeError as error:
        say(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        # Python would try what is left of the output again at exit, and complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that has gone, as `head` does, is no news.
        if not isinstance(error, BrokenPipeError):
            print(f"graphtape: {error}", file=sys.stderr)
        sys.exit(1)
