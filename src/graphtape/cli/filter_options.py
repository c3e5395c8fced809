"""The options that choose runs, declared once for every command that takes them."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from graphtape.errors import UsageError

Command = Callable[..., None]


def _text(metavar: str, help: str, *names: str) -> Any:
    return Annotated[str | None, typer.Option(*names, metavar=metavar, help=help)]


def _flag(name: str, help: str) -> Any:
    return Annotated[bool | None, typer.Option(name, help=help)]


# By the names of `Filters`.
_OPTIONS = {
    "status": _text("S", "running, ok, error, paused, cancelled or crashed."),
    "agent": _text("NAME", "Runs of this agent."),
    "environment": _text("NAME", "Runs with this label."),
    "session": _text("ID", "Runs of this session."),
    "recording": _text("ID", "Runs of this `graphtape record`."),
    "search": _text("TEXT", "Runs with these words in a message, tool call, document or error."),
    "since": _text("WHEN", "Runs begun since an age such as 2h, or a date."),
    "until": _text("WHEN", "Runs begun before it."),
    "node": _text("NAME", "Runs that visited this node. In a subgraph: outer/inner."),
    "tool": _text("NAME", "Runs that called this tool."),
    "model": _text("NAME", "Runs that called this model."),
    "retriever": _text("NAME", "Runs that called this retriever."),
    "failed": _flag("--failed", "The node, tool, model or retriever failed; or else the run."),
    "edge": _text("A->B", "Runs that went from one node to the other."),
    "finding": _text("KIND", "Runs with a finding of this kind, or `any`."),
    "error": _text("ID", "Runs with an error of this group of `graphtape errors`."),
    "metadata": Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="May be given several times.")
    ],
    "tag": _text("TAG", "Runs with this tag.", "--tag"),
    "unpriced": _flag("--unpriced", "Runs with a model call of no known price."),
    "min_duration_ms": _text("TIME", "Such as 500ms, 2s or 5m, without pauses.", "--min-duration"),
    "max_duration_ms": _text("TIME", "The same, as an upper limit.", "--max-duration"),
    "min_cost_usd": _text("USD", "Runs that cost at least this.", "--min-cost"),
    "max_cost_usd": _text("USD", "Runs that cost at most this.", "--max-cost"),
}
_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000}


def takes_filters(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Replaces a command's parameter `filters` with the options that it is made from."""
    options = {name: option for name, option in _OPTIONS.items() if name not in without}

    def decorate(command: Command) -> Command:
        def with_filters(**given: Any) -> None:
            from graphtape.store.filters import Filters

            chosen = {name: given.pop(name) for name in options}
            pairs = [pair for name, value in chosen.items() for pair in _pairs(name, value)]
            command(filters=Filters.from_query(pairs), **given)

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = inspect.signature(command).parameters.values()
        parameters = [each.replace(kind=keyword) for each in own if each.name != "filters"]
        for name, option in options.items():
            parameters.append(inspect.Parameter(name, keyword, default=None, annotation=option))
        with_filters.__doc__ = command.__doc__
        with_filters.__annotations__ = {each.name: each.annotation for each in parameters}
        vars(with_filters)["__signature__"] = inspect.Signature(parameters)
        return with_filters

    return decorate


def _pairs(name: str, value: Any) -> list[tuple[str, str]]:
    if value is None:
        return []
    # A variable that a script forgot to set must not choose every run.
    if value == "" and name != "search":
        raise UsageError(
            f"--{name.removesuffix('_ms').removesuffix('_usd')} is empty".replace("_", "-")
        )
    if name.endswith("_ms"):
        value = _milliseconds(value)
    elif name.endswith("_usd"):
        value = value.removeprefix("$")
    return [(name, str(each)) for each in (value if isinstance(value, list) else [value])]


def _milliseconds(text: str) -> float:
    number = text.strip().rstrip("hms")
    try:
        return float(number) * _MILLISECONDS[text.strip().removeprefix(number)]
    except (ValueError, KeyError):
        raise UsageError(f"{text!r} is not a duration such as 500ms, 2s or 5m") from None
