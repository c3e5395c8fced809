"""Tells which model call is running. LangChain's context names only the node around it."""

import sys
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar, copy_context
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from graphtape.adapters.http.parents import ModelScope
from graphtape.adapters.langchain.calls import open_calls
from graphtape.record.context import Scope, current_scope, framework_span
from graphtape.record.patches import Patches
from graphtape.record.recorder import OpenSpan

Method = Callable[..., Any]

_MODELS = "langchain_core.language_models"
_STREAMING_HANDLER = "_StreamingCallbackHandler"
_DRIVERS = frozenset(
    {
        "stream", "astream", "_iter_v2_events", "_aiter_v2_events", "_generate_helper",
        "_agenerate_helper",
    }
)  # fmt: skip

latest_model: ContextVar[object] = ContextVar("graphtape_latest_model", default=None)
"""The id of the last chat model call that began in this context."""


def observe_models(patches: Patches, chat_models: ModuleType, ours: type) -> None:
    # Every call asks if a handler fits this Protocol, and the answer no takes as long as an event.
    if hasattr(chat_models, _STREAMING_HANDLER):
        patches.put(chat_models, _STREAMING_HANDLER, partial(_ruling_out, ours))
    patches.wrap(chat_models.BaseChatModel, "_generate_with_cache", _generate)
    patches.wrap(chat_models.BaseChatModel, "_agenerate_with_cache", _agenerate)
    # It takes each step of a sync stream in another thread, whose stack tells nothing.
    patches.wrap(chat_models.BaseChatModel, "_astream", _astream)


def _ruling_out(ours: type, protocol: type) -> type:
    """A stand-in for `isinstance` that gives the protocol's answers, and ours at once."""

    class Check(type):
        def __instancecheck__(cls, handler: object) -> bool:
            return not isinstance(handler, ours) and isinstance(handler, protocol)

    return Check(protocol.__name__, (), {})


def models_on_stack() -> list[OpenSpan]:
    """The calls of the innermost driver: one, or for a completion model one for each prompt."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        is_driver = frame.f_code.co_name in _DRIVERS
        if is_driver and frame.f_globals.get("__package__") == _MODELS:
            names = frame.f_locals
            managers = names.get("run_managers") or [names.get("run_manager")]
            if spans := [span for manager in managers if (span := _span_of(manager))]:
                return spans
        frame = frame.f_back
    return []


def model_on_stack() -> OpenSpan | None:
    # A provider may open its stream in a task of its own. Until the first chunk, the reader waits.
    latest = open_calls.get(latest_model.get())
    opening = latest.span if latest is not None and not latest.streaming else None
    return next(iter(models_on_stack()), opening)


def _span_of(manager: object) -> OpenSpan | None:
    call = open_calls.get(getattr(manager, "run_id", None))
    return call.span if call else None


class _Body(ModelScope):
    """Holds the context in place of the span around it, which few calls ever need found."""

    __slots__ = ()

    @property
    def inside(self) -> OpenSpan | None:
        context: Any = self[1]
        around: OpenSpan | None = context.copy().run(framework_span)
        return around


def _enter(span: OpenSpan | None) -> tuple[Scope | None, Scope | None]:
    """Gives the scope now and the one before. Every model call pays for this, so it is no class."""
    scope = outer = current_scope.get()
    if span is not None:
        current_scope.set(scope := tuple.__new__(_Body, (span, copy_context())))
    return scope, outer


def _leave(scope: Scope | None, outer: Scope | None) -> None:
    # Not `reset`, which raises when an abandoned coroutine is closed in another context.
    if current_scope.get() is scope:
        current_scope.set(outer)


def _generate(original: Method) -> Method:
    def generate(*args: Any, **kwargs: Any) -> Any:
        scope, outer = _enter(_span_of(kwargs.get("run_manager")))
        try:
            return original(*args, **kwargs)
        finally:
            _leave(scope, outer)

    return generate


def _agenerate(original: Method) -> Method:
    async def agenerate(*args: Any, **kwargs: Any) -> Any:
        scope, outer = _enter(_span_of(kwargs.get("run_manager")))
        try:
            return await original(*args, **kwargs)
        finally:
            _leave(scope, outer)

    return agenerate


def _astream(original: Method) -> Method:
    async def astream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        span, chunks = model_on_stack(), original(*args, **kwargs)
        while True:
            scope, outer = _enter(span)
            try:
                chunk = await anext(chunks, None)
            finally:
                _leave(scope, outer)
            if chunk is None:
                return
            yield chunk

    return astream
