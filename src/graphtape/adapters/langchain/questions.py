"""Notes each `interrupt()` on the calls around it, so that a replay can use up the same answers.

LangGraph hands a task's answers out by position, and a replayed tool's body does not run.
"""

from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from graphtape.adapters.langchain.calls import NAMESPACE, open_calls, span_in_context
from graphtape.record.context import parent_for
from graphtape.record.guard import guarded

SCRATCHPAD = "__pregel_scratchpad"


@guarded
def note_question(counter: object, position: int) -> None:
    """Call when one of a task's counters has given out `position`."""
    config = var_child_runnable_config.get() or {}
    scratchpad: Any = config.get("configurable", {}).get(SCRATCHPAD)
    if scratchpad is None or scratchpad.interrupt_counter is not counter:
        return
    around, span = set(), parent_for(span_in_context())
    while span is not None:
        around.add(span)
        span = span.parent
    namespace = config.get("metadata", {}).get(NAMESPACE)
    for call in open_calls.copy().values():
        if call.role != "span" or call.span not in around:
            continue
        if call.namespace == namespace:
            call.span.note("question", {"position": position}, {})
        elif position >= len(scratchpad.resume):
            # A graph inside the call counts its own positions, but shares the task's newest answer.
            call.span.note("question", {}, {})
