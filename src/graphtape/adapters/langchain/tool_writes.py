"""Notes what a tool writes straight to the graph's state, as deepagents' file tools do.

Such writes are no part of the tool's result, and a replayed tool's body does not run.
"""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from graphtape.record.recorder import OpenSpan

SEND = "__pregel_send"


def task_writes() -> Sequence[tuple[str, Any]]:
    """What the current task has written so far. LangGraph sends by extending this."""
    config = var_child_runnable_config.get() or {}
    writes = getattr(config.get("configurable", {}).get(SEND), "__self__", ())
    return writes if isinstance(writes, Sequence) else ()


def note_writes(tool: OpenSpan, writes: Sequence[tuple[str, Any]], since: int) -> None:
    """Tools that run at once in one task see each other's, which the position tells apart."""
    for position in range(since, len(writes)):
        channel, value = writes[position]
        if not channel.startswith("__"):
            tool.note("sent", {"position": position}, {"update": {channel: value}})
