import sys

from hypothesis import given
from hypothesis import strategies as st
from wcwidth import wcswidth

import graphtape
from graphtape.cli.render.terminal import cells, fit, inert, wrapped
from support.processes import run

TEXTS = st.text(
    st.sampled_from("ab é→✓│帐篷🙂\u0301\x1b\xad") | st.characters(max_codepoint=0x2800)
)


@given(TEXTS)
def test_the_quick_count_of_columns_agrees_with_the_tables(text):
    assert cells(text) == wcswidth(inert(text))


@given(TEXTS, st.integers(4, 30))
def test_text_fits_its_room_and_wrapping_loses_none(text, room):
    assert cells(fit(text, room)) <= room
    lines = wrapped(text, room)
    assert max(map(cells, lines)) <= room
    assert "".join("".join(lines).split()) == "".join(inert(text).split())


def test_a_list_loads_no_heavy_library():
    program = """
import atexit, sys
from graphtape.cli import main
heavy = {"genai_prices", "pydantic", "starlette", "wcwidth"}
atexit.register(lambda: print(*heavy & {*sys.modules}))
main()
"""
    with graphtape.agent("café", goal="one → two"):
        pass
    graphtape.runs()

    done = run([sys.executable, "-c", program, "list"])
    assert "café" in done.stdout and done.stdout.endswith("\n\n")
