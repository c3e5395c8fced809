"""What a check found."""

from typing import Any

import msgspec

TITLES = {
    "crash": "Crash",
    "tool_loop": "Tool loop",
    "tool_error": "Tool error",
    "invalid_tool_call": "Invalid tool call",
    "truncated_reply": "Reply cut short",
    "empty_retrieval": "Empty retrieval",
    "top_document_lost": "Top document lost",
    "prompt_growth": "Prompt growing fast",
    "retries": "Retries",
}
KINDS = tuple(TITLES)
"""In the order in which a run's findings are given."""


class Finding(msgspec.Struct, frozen=True):
    kind: str
    span_id: str
    message: str
    evidence: dict[str, Any]
    """Small, and plain JSON."""

    def to_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)
