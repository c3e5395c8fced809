"""Every patch of LangGraph's internals, each for something that no callback reports.

The wrappers only look: they pass arguments, results and exceptions through. Each has a test in
tests/adapters that fails when upstream moves.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from langgraph.types import Send

from graphtape.adapters.langchain import calls, checkpoints, edits, questions
from graphtape.adapters.langchain.graphs import Graph
from graphtape.record.guard import contain, guarded
from graphtape.record.patches import Patches
from graphtape.tape import conversions

Method = Callable[..., Any]


def observe_graphs(patches: Patches, main: ModuleType) -> None:
    from langgraph.pregel._algo import LazyAtomicCounter
    from langgraph.pregel._loop import PregelLoop

    conversions.register(Send, conversions.attributes("node", "arg"))
    # The state that a thread starts from, and whether this call resumes it.
    patches.wrap(PregelLoop, "_first", _first)
    # The merged state. Callbacks give only each node's update.
    patches.wrap(PregelLoop, "after_tick", _after_tick)
    # Pauses. `on_interrupt` misses a global handler, and a stream that was broken out of.
    patches.wrap(PregelLoop, "_suppress_interrupt", _suppress_interrupt)
    # Nodes and tasks that don't run because their result is already known.
    patches.wrap(PregelLoop, "output_writes", _output_writes)
    patches.wrap(PregelLoop, "accept_push", _accept_push)
    # Each `interrupt()`. Programs import it by name, so the function itself can't be wrapped.
    patches.wrap(LazyAtomicCounter, "__call__", _count)
    # `update_state` ends up in these.
    patches.wrap(main.Pregel, "bulk_update_state", _bulk_update_state)
    patches.wrap(main.Pregel, "abulk_update_state", _abulk_update_state)


def observe_routers(patches: Patches, branch: ModuleType) -> None:
    # A router's callback can't be told from any other chain's, and lacks the path map.
    patches.wrap(branch.BranchSpec, "_finish", _finish)


def _tell(loop: Any, method: Method, *args: Any) -> None:
    """Calls a method of the loop's Graph, if this call is being recorded."""
    try:
        call = calls.open_calls.get(loop.manager.run_id) if loop.manager else None
        if call is not None and call.role == "graph":
            method(call.graph, *args)
    except Exception as error:
        contain(error)


def _first(original: Method) -> Method:
    def first(loop: Any, *args: Any, **kwargs: Any) -> Any:
        _tell(loop, checkpoints.note_checkpoint, loop)
        result = original(loop, *args, **kwargs)
        _tell(loop, Graph.entered, loop)
        return result

    return first


def _after_tick(original: Method) -> Method:
    def after_tick(loop: Any, *args: Any, **kwargs: Any) -> Any:
        step, tasks = getattr(loop, "step", None), getattr(loop, "tasks", None)
        try:
            return original(loop, *args, **kwargs)
        finally:
            # `interrupt_after` raises once the step is merged; a failing reducer, before.
            if getattr(loop, "step", None) != step:
                _tell(loop, Graph.stepped, loop, step, tasks)

    return after_tick


def _suppress_interrupt(original: Method) -> Method:
    def suppress_interrupt(loop: Any, cls: Any, error: Any, traceback: Any) -> Any:
        suppressed = original(loop, cls, error, traceback)
        _tell(loop, Graph.left, loop, error)
        return suppressed

    return suppress_interrupt


def _output_writes(original: Method) -> Method:
    def output_writes(loop: Any, task_id: str, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("cached"):
            _tell(loop, lambda graph: graph.reused(loop.tasks[task_id]))
        return original(loop, task_id, *args, **kwargs)

    return output_writes


def _accept_push(original: Method) -> Method:
    def accept_push(loop: Any, *args: Any, **kwargs: Any) -> Any:
        task = original(loop, *args, **kwargs)
        if getattr(task, "writes", None):
            _tell(loop, Graph.reused, task)
        return task

    return accept_push


def _count(original: Method) -> Method:
    def count(counter: object) -> Any:
        position = original(counter)
        questions.note_question(counter, position)
        return position

    return count


def _finish(original: Method) -> Method:
    def finish(branch: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(branch, *args, **kwargs)
        _routed(branch, *args, **kwargs)
        return result

    return finish


@guarded
def _routed(branch: Any, writer: Any, input: Any, result: Any, config: Any) -> None:
    call = calls.open_calls.get(getattr(config.get("callbacks"), "parent_run_id", None))
    if call is not None and call.graph is not None:
        call.graph.routed(call.span, branch.path.name or "condition", result, branch.ends)


def _bulk_update_state(original: Method) -> Method:
    def bulk_update_state(graph: Any, config: Any, supersteps: Any) -> Any:
        with edits.recorded(graph, config, supersteps) as edit:
            edit.result = original(graph, config, supersteps)
            return edit.result

    return bulk_update_state


def _abulk_update_state(original: Method) -> Method:
    async def abulk_update_state(graph: Any, config: Any, supersteps: Any) -> Any:
        with edits.recorded(graph, config, supersteps) as edit:
            edit.result = await original(graph, config, supersteps)
            return edit.result

    return abulk_update_state
