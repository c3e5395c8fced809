"""Tracks LangChain's runs, here named calls, and finds each one's parent.

All handlers share these tables, which is how two of them on one call record it once.
"""

from collections import deque
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from langchain_core.runnables.config import var_child_runnable_config
from msgspec import Struct

from graphtape.record.recorder import OpenSpan

if TYPE_CHECKING:
    from graphtape.adapters.langchain.graphs import Graph

NAMESPACE = "langgraph_checkpoint_ns"
_BRANCH_TAG = "map:key:"
_ENDED_REMEMBERED = 2048


class Call(Struct, eq=False):
    """A Struct, since one is made for every node and its constructor runs no Python."""

    handler: object
    role: str
    """`graph`, `node`, `hidden` for plumbing, or `span` for anything else."""
    span: OpenSpan
    """Its own span, or for plumbing the nearest one above."""
    namespace: str | None
    graph: "Graph | None"
    streaming: bool = False
    chunks: int = 0
    first_chunk: int = 0
    collected: list[Any] | None = None
    """LangChain's own list of a stream's chunks, from which they are counted at the end."""
    tools: list[str | None] | None = None
    """For a ToolNode, the ids of the tool calls that began in it."""
    watch: Any = None
    writes: Any = None
    """For a tool, its task's writes, and how many there were when it began."""
    lane: str = ""
    """The keys of the RunnableParallel branches that it is in, within its node."""


open_calls: dict[object, Call] = {}
open_nodes: dict[str, Call] = {}
"""By checkpoint namespace."""

editing: ContextVar[bool] = ContextVar("graphtape_editing", default=False)
"""Set during `update_state`, which runs a node's writers as chains that nobody wrote."""

# A background task can start work after its node has ended, so ended calls linger for a while.
_ended: deque[tuple[object, Call]] = deque(maxlen=_ENDED_REMEMBERED)


def close(run_id: object) -> Call | None:
    call = open_calls.pop(run_id, None)
    if call is not None:
        _ended.appendleft((run_id, call))
    return call


def find(run_id: object) -> Call | None:
    call = open_calls.get(run_id)
    # A child holds its parent's very id object, and comparing UUIDs by value is slow.
    return call or next((call for ended, call in _ended.copy() if ended is run_id), None)


def parent_of(parent_run_id: object, namespace: str | None) -> Call | None:
    """The id can be missing or foreign: under LangSmith, or for a call with its own callbacks."""
    parent = find(parent_run_id) if parent_run_id is not None else None
    return parent or call_in_context() or (open_nodes.get(namespace) if namespace else None)


def lane_of(parent: Call | None, tags: list[str] | None) -> str:
    """Parallel branches may make equal calls, and only a tag on each branch tells them apart."""
    lane = parent.lane if parent else ""
    for tag in tags or ():
        if type(tag) is str and tag.startswith(_BRANCH_TAG):
            lane += f"/{tag.removeprefix(_BRANCH_TAG)}"
    return lane


def call_in_context() -> Call | None:
    config = var_child_runnable_config.get()
    if not config:
        return None
    parent_run_id = getattr(config.get("callbacks"), "parent_run_id", None)
    found = parent_run_id and (open_calls.get(parent_run_id) or find(parent_run_id))
    return found or open_nodes.get((config.get("metadata") or {}).get(NAMESPACE, ""))


def span_in_context() -> OpenSpan | None:
    call = call_in_context()
    return None if call is None else call.span
