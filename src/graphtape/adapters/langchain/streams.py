"""Counts a model's streamed chunks, and times the first."""

from copy import copy
from typing import Any

from graphtape.adapters.langchain.calls import Call
from graphtape.adapters.langchain.payloads import dispatching_frame

_CHAT_MODELS = "langchain_core.language_models.chat_models"


def says_something(chunk: Any) -> bool:
    """Providers open and close a stream with empty chunks, which are not tokens."""
    message = getattr(chunk, "message", None)
    if getattr(message, "tool_call_chunks", None):
        return True
    extras = getattr(message, "additional_kwargs", None)
    return isinstance(extras, dict) and "reasoning_content" in extras


def count(call: Call, is_token: object) -> None:
    call.streaming = True
    if is_token:
        if not call.chunks:
            call.first_chunk = call.span.run.now()
        call.chunks += 1


def count_without_callbacks(call: Call, ours: type) -> None:
    """Counts the rest of this one stream from the list that LangChain keeps, or at its manager.

    Dispatching to a handler, even an empty one, adds 4% to a sync stream and more to an async one.
    """
    frame = dispatching_frame("on_llm_new_token")
    if frame is None:
        return
    manager = frame.f_locals["self"]
    others = copy(manager)
    others.handlers = [handler for handler in manager.handlers if not isinstance(handler, ours)]
    tell_others = others.on_llm_new_token
    driver = frame.f_back
    if driver is not None and driver.f_globals.get("__name__") == _CHAT_MODELS:
        collected = driver.f_locals.get("chunks")
        if type(collected) is list:
            call.collected, manager.on_llm_new_token = collected, tell_others
            return

    def on_llm_new_token(token: Any, *, chunk: Any = None, **kwargs: Any) -> Any:
        if token or says_something(chunk):
            call.chunks += 1
        if kwargs:
            return tell_others(token, chunk=chunk, **kwargs)
        return tell_others(token, chunk=chunk)

    manager.on_llm_new_token = on_llm_new_token


def count_collected(call: Call) -> None:
    chunks, call.collected = call.collected or [], None
    tokens = [chunk for chunk in chunks if chunk.message.content or says_something(chunk)]
    # A chunk joins the list only after its callback, which may have raised.
    call.chunks = max(len(tokens), call.chunks)
