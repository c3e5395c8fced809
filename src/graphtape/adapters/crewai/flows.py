"""Flows: their methods as nodes, their state after each, and their questions to a person."""

from contextvars import ContextVar
from typing import Any

from graphtape.adapters.crewai import opened
from graphtape.adapters.crewai.crews import Listener, result_of
from graphtape.adapters.crewai.opened import Opened
from graphtape.record.recorder import Live

_HUMAN = "human"

resuming: ContextVar[tuple[object, dict[str, Any]] | None] = ContextVar(
    "graphtape_resuming", default=None
)
"""The flow that is being resumed, and the feedback by the method that asked for it."""


def key_of(flow: object) -> object:
    return "flow", id(flow)


def _flow_started(flow: Any, event: Any) -> Opened | None:
    # An agent's own loop is written as a flow.
    if flow.suppress_flow_events:
        return None
    content: Live = {"input": getattr(event, "inputs", None)}
    resumed = resuming.get()
    answers = resumed[1] if resumed is not None and resumed[0] is flow else None
    if answers:
        content.update(input=answers, answers=answers)
    metadata = {"thread_id": flow.flow_id}
    began = opened.begin(key_of(flow), "agent", event.flow_name, {}, content, metadata)
    if began is not None and answers:
        began.work.note_resume(flow.flow_id, answers)
    return began


def _flow_paused(flow: Any, event: Any) -> None:
    if work := opened.close(key_of(flow)):
        work.note_pause(event.flow_id, [event.method_name])
        work.pause(_question(event))


def _method_started(flow: Any, event: Any) -> None:
    # A conversational flow is told to have started only before its first turn.
    if (run := opened.find(key_of(flow)) or _flow_started(flow, event)) is None:
        return
    if run.state is None:
        run.state = event.state
        run.work.span.note("start", {}, {"state": event.state})
    given = {key: result_of(value) for key, value in (event.params or {}).items()}
    content = {"input": given["_0"] if given.keys() == {"_0"} else given or None}
    step = next(run.work.steps)
    if node := opened.begin(
        _method(flow, event), "node", event.method_name, {"step": step}, content
    ):
        node.state = step


def _method_finished(flow: Any, event: Any) -> None:
    node, run = opened.find(_method(flow, event)), opened.find(key_of(flow))
    opened.finish(_method(flow, event), result_of(event.result))
    if node is not None and run is not None:
        before, run.state = run.state, event.state
        wrote = [key for key in run.state if key not in before or before[key] != run.state[key]]
        facts = {"step": node.state, "wrote": {node.work.span.id: wrote}}
        run.work.span.note("step", facts, {"state": run.state})


def _method_paused(flow: Any, event: Any) -> None:
    if wait := opened.close(_HUMAN):
        wait.end("paused")
    if work := opened.close(_method(flow, event)):
        work.pause(_question(event))


def _method(flow: object, event: Any) -> object:
    return id(flow), event.method_name


def _question(event: Any) -> dict[str, Any]:
    return {event.method_name: event.message}


def _asked(flow: object, event: Any) -> None:
    if opened.find(_HUMAN) is None:
        shown = result_of(getattr(event, "output", None))
        asked = event.message if shown is None else {"question": event.message, "about": shown}
        opened.begin(_HUMAN, "chain", "human input", {"human": True}, {"input": asked})


LISTENERS: dict[str, Listener] = {
    "flow_started": _flow_started,
    "flow_finished": lambda flow, event: opened.finish(key_of(flow), result_of(event.result)),
    "flow_failed": lambda flow, event: opened.fail(key_of(flow), event.error),
    "flow_paused": _flow_paused,
    "method_execution_started": _method_started,
    "method_execution_finished": _method_finished,
    "method_execution_failed": lambda flow, event: opened.fail(_method(flow, event), event.error),
    "method_execution_paused": _method_paused,
    "human_feedback_requested": _asked,
    "human_feedback_received": lambda _, event: opened.finish(_HUMAN, event.feedback),
    "flow_input_requested": _asked,
    "flow_input_received": lambda _, event: opened.finish(_HUMAN, event.response),
}
