"""Tools. Their arguments are still checked and their callbacks still fire, but no body runs."""

from functools import partial
from types import ModuleType
from typing import Any

from langchain_core.messages import ToolMessage

from graphtape.adapters.langchain.calls import span_in_context
from graphtape.adapters.langchain.replay import seams
from graphtape.adapters.langchain.replay.pauses import Pauses
from graphtape.adapters.langchain.replay.seams import Found
from graphtape.record.patches import Patches
from graphtape.replaying.answers import Answer
from graphtape.replaying.replayer import Replayer


def hold(patches: Patches, base: ModuleType) -> None:
    wrappers = seams.calls(partial(_find, Pauses()), "_run", "_arun")
    seams.hold_methods(patches, base.BaseTool, wrappers)


def _find(pauses: Pauses, replayer: Replayer, tool: Any) -> Found:
    span = span_in_context()
    answer = replayer.answer(span)
    if answer is None:
        return None
    place = replayer.place_of(span)
    assert place is not None
    return answer, partial(_result, pauses, answer, tool, place.call_id)


def _result(pauses: Pauses, answer: Answer, tool: Any, call_id: str | None) -> Any:
    recorded = answer.recorded
    pauses.repeat(answer)
    # With `handle_tool_error`, the exception had already become the output.
    handled = recorded.status == "error" and answer.has("output")
    output = answer.value("output") if handled else answer.result()
    if handled and call_id is not None:
        output = ToolMessage(output, tool_call_id=call_id, name=tool.name, status="error")
    if tool.response_format == "content_and_artifact":
        return output, answer.value("artifact")
    if answer.has("artifact"):
        artifact = answer.value("artifact")
        return ToolMessage(output, artifact=artifact, tool_call_id=call_id, name=tool.name)
    return output
