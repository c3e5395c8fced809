"""Attaches to Pydantic AI, and detaches again."""

from collections.abc import Callable
from typing import Any

from pydantic_ai import Agent

from graphtape.adapters.pydantic_ai.capability import Recording, attachment

Method = Callable[..., Any]


def install() -> None:
    attachment.active = True
    # Capabilities are the official hooks, but only OpenTelemetry's can be set for every agent.
    # Every way to run an agent goes through `iter`, whenever the agent was built.
    attachment.patches.wrap(Agent, "iter", _iter)


def uninstall() -> bool:
    return attachment.release()


def _iter(original: Method) -> Method:
    def iter(agent: object, *args: Any, capabilities: Any = None, **kwargs: Any) -> Any:
        recording = Recording(kwargs.get("deferred_tool_results"))
        return original(agent, *args, capabilities=[recording, *(capabilities or ())], **kwargs)

    return iter
