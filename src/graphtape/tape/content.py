"""Encodes one event's content by the cheapest way that is safe."""

from typing import Any

from graphtape.tape.memory import Memory
from graphtape.tape.shadows import unchanged
from graphtape.tape.snapshot import Snapshot

# Content that tends to repeat the last of its kind, though in new objects. A superstep's state is
# the next node's input, and often the last node's update as well.
_KINDS = {
    "state": "state",
    "input": "state",
    "output": "state",
    "tools": "tools",
    "parameters": "parameters",
}


def encode_content(content: dict[str, Any], memory: Memory) -> dict[str, Any]:
    """Nearly all text is clean, and one scan of an event's text costs less than one per string.

    So the content is first drafted unscrubbed, and the draft is thrown away if the scan objects.
    """
    encoded, draft, latest = {}, None, memory.latest
    for key, value in content.items():
        kind = _KINDS.get(key, "") if type(value) is dict or key == "tools" else ""
        if kind in latest and unchanged(latest[kind][1], value):
            encoded[key] = latest[kind][0]
        else:
            draft = draft or Snapshot(memory, draft=True)
            taken = draft.take(value)
            encoded[key] = taken[0]
            if kind:
                latest = {**latest, kind: taken}
    if draft is None:
        return encoded
    if not memory.clean.issuperset(draft.unscrubbed):
        unseen = set(draft.unscrubbed) - memory.clean
        if not memory.scrubber.all_clean(unseen):
            snapshot = Snapshot(memory)
            return {key: snapshot.take(value)[0] for key, value in content.items()}
        memory.clean |= unseen
        memory.held += 200 * len(unseen)
    if draft.learned or draft.values:
        memory.unwritten |= draft.values
        memory.known |= draft.learned
    memory.latest = latest
    return encoded
