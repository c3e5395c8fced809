"""The dispatcher's handlers. They run inline, in the context of the work that they hear of."""

from collections.abc import Callable
from functools import lru_cache
from inspect import BoundArguments
from typing import Any

from llama_index_instrumentation.base import BaseEvent
from llama_index_instrumentation.event_handlers import BaseEventHandler
from llama_index_instrumentation.span import BaseSpan
from llama_index_instrumentation.span_handlers import BaseSpanHandler

from graphtape.adapters.llama_index import engines, models, retrieval, tools, workflows
from graphtape.adapters.llama_index.calls import (
    Arguments,
    Call,
    ancestry,
    call_here,
    calls_by_span,
    open_calls,
)
from graphtape.record.guard import guarded

Begin = Callable[[Any, Arguments], Call | None]

_CHATS = ("chat", "achat", "stream_chat", "astream_chat")
_COMPLETIONS = ("complete", "acomplete", "stream_complete", "astream_complete")
_RECORDED: dict[str, tuple[tuple[str, ...], Begin]] = {
    "Workflow": (("run",), workflows.begin_run),
    "BaseLLM": ((*_CHATS, *_COMPLETIONS), models.begin),
    "BaseTool": (("call", "acall", "__call__"), tools.begin),
    "BaseRetriever": (("retrieve", "aretrieve"), retrieval.begin_retriever),
    "BaseNodePostprocessor": (
        ("_postprocess_nodes", "_apostprocess_nodes"),
        retrieval.begin_reranker,
    ),
    "BaseQueryEngine": (("query", "aquery"), engines.begin),
    "BaseChatEngine": (_CHATS, engines.begin),
}
"""By base class. Every other span is plumbing."""
_STAND_INS = frozenset({"StructuredLLM", "BaseToolAsyncAdapter"})
"""These pass a call on to the real model or tool."""


@lru_cache(maxsize=1024)
def _begin_for(cls: type, method: str) -> Begin | None:
    names = ancestry(cls)
    for base, (methods, begin) in _RECORDED.items():
        if base in names and method in methods and names.isdisjoint(_STAND_INS):
            return begin
    return None


class SpanHandler(BaseSpanHandler[BaseSpan]):
    def span_enter(
        self,
        id_: str,
        bound_args: BoundArguments,
        instance: Any = None,
        parent_id: str | None = None,
        tags: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        _enter(id_, bound_args.arguments, instance, parent_id)

    def span_exit(
        self, id_: str, bound_args: Any, instance: Any = None, result: Any = None, **kwargs: Any
    ) -> None:
        if call := _leave(id_):
            guarded(call.returned)(result)
            # A call whose result could not be read has ended all the same.
            if not call.streaming:
                call.work.end("ok")

    def span_drop(
        self, id_: str, bound_args: Any, instance: Any = None, err: Any = None, **kwargs: Any
    ) -> None:
        if call := _leave(id_):
            guarded(call.raised)(err)

    def new_span(self, *args: Any, **kwargs: Any) -> None:
        """The base class's own list of spans is not used."""

    prepare_to_exit_span = prepare_to_drop_span = new_span


class EventHandler(BaseEventHandler):
    def handle(self, event: BaseEvent, **kwargs: Any) -> None:
        name = type(event).__name__
        # A cancelled step or workflow is reported as if it had returned None.
        if name == "SpanCancelledEvent" and (call := open_calls.get(event.span_id)):
            guarded(call.raised)(GeneratorExit())
        elif name.startswith("StreamChat"):
            guarded(engines.heard)(name, event)
        elif stream := models.streams.get(event.span_id):
            guarded(stream.heard)(name, event)


@guarded
def _enter(id: str, arguments: Arguments, instance: Any, parent_id: str | None) -> None:
    # An id is `Class.method-<uuid>`.
    method = id[:-37].rpartition(".")[2]
    parent = open_calls.get(parent_id)
    cls: type = type(instance)
    call: Call | None
    if instance is None and isinstance(parent, workflows.Run):
        call = parent.begin_step(method, arguments)
    elif (begin := _begin_for(cls, method)) and not _is_inside_itself(instance):
        call = begin(instance, arguments)
    else:
        return
    if call is not None:
        call.id, call.instance = id, instance
        open_calls[id] = calls_by_span[call.work.span] = call
        call.work.enter()


def _is_inside_itself(instance: object) -> bool:
    """An async method may call its sync twin, and an override the method that it overrides."""
    call = call_here()
    return call is not None and call.instance is instance


def _leave(id: str) -> Call | None:
    call = open_calls.pop(id, None)
    if call is not None:
        call.work.leave()
        del calls_by_span[call.work.span]
    return call
