"""Recorded values without what changes from run to run by itself, such as ids."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

_OF_A_MESSAGE = ("content", "name", "tool_calls", "invalid_tool_calls", "tool_call_id", "role")
# How a reply is delivered, which has no bearing on what it says.
_OF_DELIVERY = frozenset(
    {
        "stream", "streaming", "stream_options", "stream_usage", "max_retries", "timeout",
        "request_timeout", "default_request_timeout", "default_headers", "extra_headers",
    }
)  # fmt: skip
_INCIDENTAL_HEADER = re.compile(
    r"user-agent|host|connection|accept-encoding|date|baggage|b3|x-b3-.*|x-stainless-.*"
    r"|.*trace.*|.*(?:request|correlation)-id"
)
_BOUNDARY = re.compile(r'(multipart/[\w-]+); ?boundary="?([^";]+)"?')

_HEX = "[0-9a-fA-F]"
UUID = rf"(?<!{_HEX})(?:{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"
UUID += rf"|{_HEX}{{12}}[47]{_HEX}{{3}}[89abAB]{_HEX}{{15}})(?!{_HEX})"
_COLON = "(?::|%3A)"
_TIME = rf"\d\d{_COLON}\d\d(?:{_COLON}\d\d(?:[.,]\d+)?)?(?:Z|(?:[+-]|%2B)\d\d{_COLON}?\d\d)?"
_TIMESTAMP = rf"\d{{4}}-\d\d-\d\d(?:[T +]|%20){_TIME}|\w{{3}} \w{{3}} [ \d]\d {_TIME} \d{{4}}"
_EPOCH = r"(?<![\d.])(?P<seconds>\d{10})(?:\d{3}|\d{6}|\d{9})?(?:\.\d+)?(?!\d)"
_DATE = r"(?P<date>\d{4}-\d\d-\d\d|[A-Z][a-z]{2,8} \d\d?, \d{4})"
_VARYING = re.compile(f"(?P<uuid>{UUID})|{_TIMESTAMP}|{_EPOCH}|{_DATE}")
_WEEKDAY = re.compile(r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day,? (?=<time>)")
_DAY = 86_400


class Comparable:
    """Messages are shared between the prompts of a conversation, and each is reduced once."""

    def __init__(self) -> None:
        self._reduced: dict[int, tuple[object, object]] = {}

    def value(self, value: Any) -> Any:
        if type(value) is list:
            reduced = self._reduced
            return [(reduced.get(id(item)) or self._item(item))[1] for item in value]
        if type(value) is not dict:
            return value
        if "additional_kwargs" in value and "response_metadata" in value:
            return self._message(value)
        has_own_id = "page_content" in value or value.keys() >= {"id", "value", "response_schema"}
        return {k: self.value(v) for k, v in value.items() if not (has_own_id and k == "id")}

    def request(self, kind: str, name: str, get: Callable[[str], Any]) -> dict[str, Any]:
        """All that decides a call's answer. `get` reads the span's content."""
        asked = get("input")
        if kind == "http" and isinstance(asked, dict):
            sent = asked.get("headers") or {}
            headers = {key: sent[key] for key in sent if not _INCIDENTAL_HEADER.fullmatch(key)}
            return _without_boundary({**asked, "headers": headers})
        parameters = get("parameters")
        if kind == "model" and isinstance(parameters, dict):
            kept = (key for key in parameters if key not in _OF_DELIVERY)
            parameters = {key: parameters[key] for key in kept if parameters[key] is not None}
            # A class is written by name, with its module. Its schema is what counts.
            if get("schema") is not None:
                parameters.pop("response_format", None)
        request = {
            "name": name,
            "parameters": parameters,
            "tools": _by_name(get("tools")),
            "schema": get("schema"),
            "input": self.value(asked),
        }
        return {key: value for key, value in request.items() if value is not None}

    def _item(self, item: Any) -> tuple[object, object]:
        """Holding the item keeps its id from being used again."""
        pair = (item, self.value(item))
        if type(item) is dict:
            self._reduced[id(item)] = pair
            # What is reduced stays as it is.
            self._reduced[id(pair[1])] = (pair[1], pair[1])
        return pair

    def _message(self, message: dict[str, Any]) -> dict[str, Any]:
        kind = str(message.get("type")).removesuffix("MessageChunk").lower()
        reduced = {"type": kind, **{k: message[k] for k in _OF_A_MESSAGE if message.get(k)}}
        if kind == "tool":
            # The id says which call it answers. Only some tools add their name.
            reduced.pop("name", None)
            if message.get("status") == "error":
                reduced["status"] = "error"
        if isinstance(extras := message["additional_kwargs"], dict) and any(extras.values()):
            reduced["additional_kwargs"] = {key: item for key, item in extras.items() if item}
        return reduced


def _by_name(tools: Any) -> Any:
    """Libraries build the list from a set, whose order is another in each process."""

    def name(tool: Any) -> str:
        inner = tool.get("function", tool) if type(tool) is dict else None
        return str(inner.get("name")) if type(inner) is dict else ""

    return sorted(tools, key=name) if type(tools) is list else tools


def _without_boundary(request: dict[str, Any]) -> dict[str, Any]:
    """A client draws a new one for each upload of a form."""
    headers, body = request["headers"], request.get("body")
    found = _BOUNDARY.fullmatch(str(headers.get("content-type")))
    if found is None:
        return request
    if isinstance(body, str):
        body = body.replace(f"--{found[2]}", "--")
    elif isinstance(body, dict) and "$bytes" in body:
        with suppress(ValueError, TypeError):
            data = b64decode(body["$bytes"]).replace(f"--{found[2]}".encode(), b"--")
            body = {"$bytes": b64encode(data).decode()}
    return {**request, "headers": {**headers, "content-type": found[1]}, "body": body}


def canonical(value: Any) -> str:
    """Unlike `==`, it tells 1 from true."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def masked(text: str, now: float) -> tuple[str, list[str]]:
    """The text without its UUIDs and timestamps, and what they were.

    A bare date or number counts only within a day of `now`, when the text was made. Any other is
    more likely what the question is about.
    """
    found: list[str] = []
    days = [datetime.fromtimestamp(now) + timedelta(days=offset) for offset in (-1, 0, 1)]
    forms = ("%Y-%m-%d", "%B %d, %Y", "%b %d, %Y")
    dates = {day.strftime(form).replace(" 0", " ") for day in days for form in forms}

    def mask(match: re.Match[str]) -> str:
        if match["seconds"] and abs(int(match["seconds"]) - now) > _DAY:
            return match[0]
        if match["date"] and match["date"].replace(" 0", " ") not in dates:
            return match[0]
        found.append(match[0])
        return "<uuid>" if match["uuid"] else "<time>"

    return _WEEKDAY.sub("", _VARYING.sub(mask, text)), found
