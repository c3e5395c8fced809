"""The `graphtape` command."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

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


class _Commands(click.Group):
    """Imports only the command that was asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            # All of them, so that the nearest can be suggested.
            self.commands = {name: _command(name) for name in _COMMANDS}
            return None
        return _command(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # Click would exit with 1, which a script can't tell from a failure.
            raise SystemExit(130) from None


def _command(name: str) -> click.Command:
    function = _FUNCTIONS.get(name, name)
    command: click.Command = getattr(import_module(f"graphtape.cli.commands.{function}"), function)
    return command


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(graphtape.__version__, message="graphtape %(version)s")
def app() -> None:
    """A flight recorder for LangGraph agents."""


def main() -> None:
    # Looking for cycles among freshly imported modules would take a seventh of a short command.
    gc.set_threshold(50_000)
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    try:
        try:
            with progress_shown():
                app(prog_name="graphtape")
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
