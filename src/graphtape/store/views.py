"""The public views that users' SQL reads. docs/sql.md describes them, and they stay as they are."""

from collections.abc import Callable

_RUNS = {
    "id": "id",
    "session_id": "session_id",
    "name": "agent",
    "status": "status",
    "environment": "nullif(environment, '')",
    "started_at": "{time}",
    "duration_ms": "duration_ms",
    "latency_ms": "active_us / 1000.0",
    "paused_ms": "paused_ms",
    "span_count": "span_count",
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_tokens",
    "cost_usd": "cost_usd",
    "known_cost_usd": "known_cost",
    "unpriced_calls": "unpriced_calls",
    "question": "question",
    "answer": "answer",
    "outcome": "outcome",
    "findings": "findings",
    "metadata": "metadata",
    "resumes": "nullif(resumes, '')",
    "replays": "replays",
    "recording": "recording",
}
# A row holds the spend of everything inside its span. Here a sum must count each call once.
_OWN = "CASE WHEN kind = 'model' THEN {} END"
_SPANS = {
    "run_id": "run_id",
    "id": "id",
    "parent_id": "parent_id",
    "kind": "kind",
    "name": "name",
    "status": "span_status",
    "agent": "agent",
    "environment": "nullif(environment, '')",
    "started_at": "{time}",
    "start_ms": "start_ms",
    "end_ms": "end_ms",
    "duration_ms": "round(end_ms - start_ms, 3)",
    "step": "step",
    "attempt": "attempt",
    "model": "model",
    "input_tokens": _OWN.format("input_tokens"),
    "output_tokens": _OWN.format("output_tokens"),
    "cache_read_tokens": _OWN.format("cache_read_tokens"),
    "cost_usd": _OWN.format("known_cost"),
    "ttft_ms": _OWN.format("ttft_us / 1000.0"),
    "error_type": "error_type",
    "error_message": "error_message",
}
_DOCUMENTS = (
    "run_id", "span_id", "rank", "id", "label", "kind", "source", "score", "in_prompt", "used",
    "answer_overlap",
)  # fmt: skip

COLUMNS = {"runs": tuple(_RUNS), "spans": tuple(_SPANS), "documents": _DOCUMENTS}


def definitions(span_source: str, time_of: Callable[[str], str]) -> dict[str, str]:
    """`span_source` has the columns of `span_rows`, `run_id` and the run's facets."""

    def listed(columns: dict[str, str], microseconds: str) -> str:
        time = time_of(microseconds)
        return ", ".join(f"{value.format(time=time)} AS {name}" for name, value in columns.items())

    resumes = "(SELECT run, resumes FROM links) AS links ON links.run = run_rows.id"
    span_start = "started_us + CAST(round(start_ms * 1000) AS BIGINT)"
    return {
        "runs": f"SELECT {listed(_RUNS, 'started_us')} FROM run_rows LEFT JOIN {resumes}",
        "spans": f"SELECT {listed(_SPANS, span_start)} FROM {span_source}",
        "documents": f"SELECT {', '.join(_DOCUMENTS)} FROM document_rows",
    }
