"""Each convention's messages, as `role`, `content` and `tool_calls`; and back to GenAI's."""

import json
from typing import Any

from graphtape.analysis.chat import normalise
from graphtape.analysis.text import message_text
from graphtape.formats.otlp.attributes import objects, present, structured, take_lists
from graphtape.formats.otlp.wire import Attributes

_ROLES = {
    "user": "user", "human": "user", "assistant": "assistant", "ai": "assistant",
    "model": "assistant", "system": "system", "developer": "system", "tool": "tool",
    "function": "tool",
}  # fmt: skip


def message(role: Any, otherwise: str, content: Any, calls: list[Any], **more: Any) -> Attributes:
    fields = {"role": otherwise, "content": "" if content is None else content}
    if type(role) is str and role:
        known = _ROLES.get(role.lower())
        fields.update({"role": known} if known else {"role": role, "type": "chat"})
    if calls:
        fields["tool_calls"] = calls
    for key, value in more.items():
        if value is not None:
            fields[key] = value
    return fields


def _call(id: Any, name: Any, arguments: Any) -> Attributes:
    return {"id": id, "name": name, "args": structured(arguments)}


def from_openinference(fields: Attributes, role: str) -> Attributes:
    content, calls = fields.pop("message.content", None), []
    speaker = fields.pop("message.role", None)
    if not fields:
        return message(speaker, role, content, [])
    lists = take_lists(fields)
    if blocks := [_openinference_block(part) for part in lists.get("message.contents", ())]:
        content = [{"type": "text", "text": content}, *blocks] if content else blocks
    for call in lists.get("message.tool_calls", ()):
        keys = ("tool_call.id", "tool_call.function.name", "tool_call.function.arguments")
        calls.append(_call(*map(call.get, keys)))
    if name := fields.pop("message.function_call_name", None):
        calls.append(_call(None, name, fields.pop("message.function_call_arguments_json", None)))
    others = {key.removeprefix("message."): value for key, value in fields.items()}
    return others | message(speaker, role, content, calls)


def _openinference_block(part: Attributes) -> Attributes:
    block = {key.removeprefix("message_content."): value for key, value in part.items()}
    if "image.image.url" in block:
        return {"type": "image", "url": block["image.image.url"]}
    return block


def from_flat(fields: Attributes, role: str) -> Attributes:
    """OpenLLMetry's `gen_ai.prompt.0.content`, and the events of early GenAI conventions."""
    calls = take_lists(fields).get("tool_calls") or objects(fields.pop("tool_calls", None))
    content = fields.pop("content", None)
    # A list of blocks comes as JSON text, but so may a tool's result.
    blocks = objects(content)
    if blocks and all(block.get("type") in ("text", "image_url", "image") for block in blocks):
        content = blocks
    named = [
        call | call["function"] if type(call.get("function")) is dict else call for call in calls
    ]
    calls = [_call(call.get("id"), call.get("name"), call.get("arguments")) for call in named]
    return fields | message(fields.get("role"), role, content, calls)


def from_genai(fields: Attributes, role: str) -> list[Attributes]:
    """One message may hold several tools' results, which graphtape keeps as a message each."""
    if "parts" not in fields:
        return [from_flat(dict(fields), role)]
    blocks, calls, results = [], [], []
    for part in objects(fields["parts"]):
        kind = part.get("type")
        if kind == "tool_call":
            calls.append(_call(part.get("id"), part.get("name"), part.get("arguments")))
        elif kind == "tool_call_response":
            said = part.get("response", part.get("result"))
            name = part.get("name", fields.get("name"))
            results.append(
                message("tool", "", _text(said), [], tool_call_id=part.get("id"), name=name)
            )
        else:
            blocks.append(_genai_block(part))
    if results and not blocks and not calls:
        return results
    only_text = len(blocks) == 1 and blocks[0].get("type") == "text" and "text" in blocks[0]
    content = blocks[0]["text"] if only_text else blocks or ""
    return [*results, message(fields.get("role"), role, content, calls, name=fields.get("name"))]


def _text(value: Any) -> str:
    return value if type(value) is str else json.dumps(value, ensure_ascii=False, default=repr)


def _genai_block(part: Attributes) -> Attributes:
    kind, content = part.get("type"), part.get("content")
    if kind == "text" and type(content) is str:
        return {"type": "text", "text": content}
    if kind in ("reasoning", "thinking"):
        return {"type": "reasoning", "reasoning": content}
    if part.get("modality") == "image" and kind in ("uri", "blob"):
        mime_type = part.get("mime_type")
        return present(type="image", url=part.get("uri"), base64=content, mime_type=mime_type)
    return part


def to_genai(recorded: Any) -> Attributes:
    fields = normalise(recorded)
    if fields["role"] == "tool":
        result = message_text(recorded)
        parts = [present(type="tool_call_response", id=fields["call_id"], response=result)]
    else:
        parts = [_genai_part(part) for part in fields["parts"]]
        # `normalise` reads text that is JSON, which must go out letter for letter.
        content = recorded["content"] if isinstance(recorded, dict) else recorded[1]
        if isinstance(content, str):
            parts = [
                p | {"content": content} if p["type"] == "text" and content else p for p in parts
            ]
    return present(role=fields["role"], parts=parts, name=fields["name"])


def _genai_part(part: Attributes) -> Attributes:
    match part["type"]:
        case "call":
            arguments = part["arguments"]
            return present(
                type="tool_call", id=part["call_id"], name=part["name"], arguments=arguments
            )
        case "image":
            return {"type": "uri", "modality": "image", "uri": part.get("src") or part["address"]}
        case "json":
            return {"type": "text", "content": _text(part["value"])}
    return {"type": part["type"], "content": part["text"]}
