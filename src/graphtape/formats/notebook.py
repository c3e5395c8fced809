"""A run as the output of a notebook's cell."""

from html import escape

from graphtape.analysis.run import Run
from graphtape.formats.html import run_html

# A notebook saves its outputs, and opens slowly once they are large.
_MOST_SPANS = 2_000
_MOST_CHARACTERS = 8_000_000


def notebook_html(run: Run) -> str:
    """A line of text, which is all that an untrusted notebook keeps, and the viewer below it.

    The frame has no origin, so its script can reach neither the notebook nor the kernel, and the
    page's own policy forbids every request.
    """
    page = run_html(run) if run.span_count <= _MOST_SPANS else None
    said = " → ".join(filter(None, (run.question, run.answer or run.outcome)))
    # Notebooks typeset whatever lies between dollar signs, except in code.
    summary = f"<code>{_text(f'{run.name} · {run.status} · {run.id[:8]}  {said}')}</code>"
    if page is None or len(page) > _MOST_CHARACTERS:
        command = f"<code>graphtape view {_text(run.id[:8])}</code>"
        return f"<p>{summary}</p><p>It is too large to show here. Open it with {command}</p>"
    return (
        f'<p>{summary}</p><div style="overflow-x:auto"><iframe title="graphtape" '
        'sandbox="allow-scripts" allow="clipboard-write" '
        'style="width:100%;min-width:1100px;height:680px;border:1px solid #8884;box-sizing:'
        f'border-box" srcdoc="{_text(page)}"></iframe></div>'
    )


def _text(text: str) -> str:
    return escape(text.encode(errors="replace").decode())
