"""The funnel as JSON. docs/retrieval.md describes the fields."""

from dataclasses import asdict
from typing import Any

from graphtape.analysis.retrieval.documents import Document, Retrieval
from graphtape.analysis.retrieval.funnel import Funnel
from graphtape.analysis.retrieval.nesting import outermost

LEXICAL_ESTIMATE = "lexical estimate"


def funnel_json(funnel: Funnel) -> dict[str, Any]:
    answer = funnel.answer
    estimated = answer is not None and not funnel.imported_from and funnel.count() is not None
    return {
        "retrieved": funnel.count(),
        "in_prompt": funnel.count("in_prompt"),
        "used": funnel.count("used") if answer or funnel.documents else None,
        "method": f"imported from {funnel.imported_from}"
        if funnel.imported_from
        else LEXICAL_ESTIMATE,
        "question": funnel.question,
        "answer": answer and answer.text,
        "answer_span_id": answer and answer.call and answer.call.id,
        "unsourced": [
            {"text": answer.text[start:end], "start": start, "end": end}
            for start, end in funnel.unsourced
        ]
        if answer and estimated
        else None,
        "before_pause": [
            {"name": each.span.name, **retrieval_json(each)}
            for each in funnel.retrievals
            if each.before_pause
        ],
    }


def retrieval_json(retrieval: Retrieval) -> dict[str, Any]:
    documents = retrieval.documents
    count = retrieval.span.facts.get("document_count") if documents is None else len(documents)
    return {
        "query": retrieval.query,
        "arm": retrieval.arm,
        "document_count": count,
        "documents": None if documents is None else list(map(document_json, documents)),
        "edges": None if documents is None else [edge._asdict() for edge in retrieval.edges],
    }


def document_json(document: Document) -> dict[str, Any]:
    dropped_by = outermost(document).dropped_by
    evidence = document.evidence
    return {
        "id": document.id,
        "label": document.label,
        "kind": document.kind,
        "score": document.score,
        "score_kind": document.score_kind,
        "scored_by": document.scored_by and document.scored_by.id,
        "content": document.content,
        "source": document.source,
        "metadata": document.metadata,
        "rank": document.rank,
        "rank_before": min((origin.rank for origin in document.origins), default=None),
        "rank_after": document.became and document.became.rank,
        "origins": [{"span_id": each.span.id, "rank": each.rank} for each in document.origins],
        "dropped_by": dropped_by and {"span_id": dropped_by.id, "name": dropped_by.name},
        "in_prompt": document.in_prompt,
        "whole_in_prompt": document.whole_in_prompt,
        "prompt_span_ids": [call.id for call in document.prompts],
        "used": document.used,
        "answer_overlap": document.answer_overlap,
        "evidence": None if evidence is None else list(map(asdict, evidence)),
    }
