"""Reads a model call: its messages, settings and token counts."""

from typing import Any

from graphtape.formats.otlp import messages
from graphtape.formats.otlp.attributes import (
    Lists,
    objects,
    structured,
    take,
    take_count,
    take_prefixed,
    take_text,
)
from graphtape.formats.otlp.draft import Draft
from graphtape.formats.otlp.wire import Attributes

USAGE = {
    "input_tokens": (
        "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ),
    "cache_read_tokens": (
        "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
    "reasoning_tokens": (
        "gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
    ),
}  # fmt: skip
_TOTALS = ("gen_ai.usage.total_tokens", "llm.token_count.total", "llm.usage.total_tokens")
_FINISH = ("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason", "llm.finish_reason")
_TIERS = ("openai.response.service_tier", "gen_ai.openai.response.service_tier")
# What OpenLLMetry says when it does not know.
_NO_NAME = (None, "", "unknown", "langchain", "Langchain")
_ATTRIBUTE_EVENTS = (
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
    "gen_ai.client.inference.operation.details",
)
_MESSAGE_EVENTS = {
    f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")
}


def read_model(draft: Draft, attributes: Attributes, lists: Lists, metadata: Attributes) -> None:
    _read_happenings(draft, attributes, lists)
    facts = draft.facts
    answered = take_text(attributes, "gen_ai.response.model", "llm.response.model_name")
    asked = take_text(attributes, "gen_ai.request.model", "llm.model_name")
    provider = take_text(attributes, "gen_ai.provider.name", "llm.provider", "gen_ai.system")
    provider = provider or take_text(attributes, "llm.system")
    if model := _first_name(asked, metadata.get("ls_model_name"), answered):
        facts["model"] = model
    if answered not in _NO_NAME and answered != model:
        draft.returned["model"] = answered
    if provider := _first_name(provider, metadata.get("ls_provider")):
        facts["provider"] = provider.lower()
    if tier := take_text(attributes, *_TIERS):
        facts["service_tier"] = tier
    if usage := _usage(attributes):
        facts["usage"] = usage
    seconds = attributes.get("gen_ai.response.time_to_first_chunk")
    if type(seconds) in (int, float) and 0 <= (seconds or 0) < 1e9:
        facts["ttft_ms"] = attributes.pop("gen_ai.response.time_to_first_chunk") * 1000

    if prompt := _prompt(attributes, lists):
        draft.given["input"] = prompt
    replies, reason = _replies(attributes, lists)
    if replies:
        draft.returned["output"] = replies[0]
    if len(replies) > 1:
        draft.returned["choices"] = replies
    reasons = take(attributes, *_FINISH)
    if reason := _first_name(*(reasons if type(reasons) is list else [reasons]), reason):
        facts["finish_reason"] = reason
    _read_settings(draft, attributes, lists)


def _first_name(*names: Any) -> str | None:
    for name in names:
        if type(name) is str and name not in _NO_NAME:
            return name
    return None


def _usage(attributes: Attributes) -> dict[str, int]:
    usage = {}
    for name, keys in USAGE.items():
        if (count := take_count(attributes, *keys)) is not None:
            usage[name] = count
    if usage:
        take_count(attributes, *_TOTALS)
    # Cached tokens are part of the input, but some instrumentors pass on Anthropic's split.
    cached = usage.get("cache_read_tokens", 0) + usage.get("cache_write_tokens", 0)
    if cached > usage.get("input_tokens", cached):
        usage["input_tokens"] += cached
    return usage


def _take_objects(attributes: Attributes, key: str) -> list[Attributes]:
    """What can't be read, such as JSON that was cut short, stays among the attributes."""
    found = objects(attributes[key]) if key in attributes else []
    if found:
        del attributes[key]
    return found


def _prompt(attributes: Attributes, lists: Lists) -> Any:
    if flat := lists.pop("llm.input_messages", []):
        return [messages.from_openinference(fields, "user") for fields in flat]
    if texts := lists.pop("llm.prompts", []):
        return [messages.message("user", "", each.get("prompt.text"), []) for each in texts]
    given = _take_objects(attributes, "gen_ai.input.messages")
    given = given or lists.pop("gen_ai.prompt", []) or _take_objects(attributes, "gen_ai.prompt")
    if parts := _take_objects(attributes, "gen_ai.system_instructions"):
        given.insert(0, {"role": "system", "parts": parts})
    elif text := take_text(attributes, "gen_ai.system_instructions"):
        given.insert(0, {"role": "system", "content": text})
    return [each for fields in given for each in messages.from_genai(fields, "user")]


def _replies(attributes: Attributes, lists: Lists) -> tuple[list[Attributes], Any]:
    if flat := lists.pop("llm.output_messages", []):
        return [messages.from_openinference(fields, "assistant") for fields in flat], None
    if texts := lists.pop("llm.choices", []):
        return [messages.message("ai", "", each.get("completion.text"), []) for each in texts], None
    given = _take_objects(attributes, "gen_ai.output.messages") or (
        lists.pop("gen_ai.completion", []) or _take_objects(attributes, "gen_ai.completion")
    )
    reason = given[0].pop("finish_reason", None) if given else None
    return [each for fields in given for each in messages.from_genai(fields, "assistant")], reason


def _read_settings(draft: Draft, attributes: Attributes, lists: Lists) -> None:
    parameters = take_prefixed(attributes, "gen_ai.request.")
    if type(invoked := structured(attributes.get("llm.invocation_parameters"))) is dict:
        del attributes["llm.invocation_parameters"]
        parameters |= invoked
    declared = [
        {key: structured(value) for key, value in tool.items()}
        for tool in lists.pop("llm.tools", []) or lists.pop("llm.request.functions", [])
    ]
    offered = parameters.pop("tools", None)
    tools = [tool.get("tool.json_schema", tool) for tool in declared]
    if tools := tools or _take_objects(attributes, "gen_ai.tool.definitions") or offered:
        draft.given["tools"] = tools
    if parameters:
        draft.given["parameters"] = parameters


def _read_happenings(draft: Draft, attributes: Attributes, lists: Lists) -> None:
    """Some versions of the GenAI conventions put the messages in a span's events."""
    others = []
    for happening in draft.happenings:
        name, _, fields = happening
        if name in _ATTRIBUTE_EVENTS:
            attributes.update(fields)
        elif name in _MESSAGE_EVENTS:
            lists.setdefault("gen_ai.prompt", []).append(_body(fields, _MESSAGE_EVENTS[name]))
        elif name == "gen_ai.choice":
            lists.setdefault("gen_ai.completion", []).append(_body(fields, "assistant"))
        else:
            others.append(happening)
    draft.happenings = others


def _body(fields: Attributes, role: str) -> Attributes:
    body = structured(fields.get("gen_ai.event.content"))
    body = dict(body if type(body) is dict else fields)
    said = structured(body.pop("message", None))
    body |= said if type(said) is dict else {} if said is None else {"content": said}
    if role == "tool" and "id" in body:
        body["tool_call_id"] = body.pop("id")
    return {"role": role} | {k: v for k, v in body.items() if not k.startswith("gen_ai.")}
