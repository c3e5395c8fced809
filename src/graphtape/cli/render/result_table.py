"""The result of `graphtape sql`."""

from collections.abc import Iterator
from typing import Any

from graphtape.cli.render.grid import GAP, Grid
from graphtape.cli.render.terminal import Line, Part, fitted, width


def result_lines(columns: list[str], rows: list[list[Any]]) -> Iterator[Line]:
    numeric = {
        index
        for index in range(len(columns))
        if rows and all(isinstance(row[index], int | float | None) for row in rows)
    }
    room = width()
    shown = [[_cell(value, room) for value in row] for row in rows]
    grid = Grid(columns, shown, numeric, room)
    if rows and grid.width - GAP > room:
        return _records(columns, shown)
    return map(grid.line, [grid.heading, *shown])


def _records(columns: list[str], rows: list[list[Part]]) -> Iterator[Line]:
    """For rows too wide for the terminal: a line for each column."""
    grid = Grid([""], [[(name, "")] for name in columns], (), width() // 2)
    for number, row in enumerate(rows):
        if number:
            yield []
        for name, cell in zip(columns, row, strict=True):
            yield fitted([*grid.line([(name, "dim")]), cell])


def _cell(value: Any, room: int) -> Part:
    if value is None:
        return "NULL", "dim"
    # Sums of floats end in noise.
    return f"{value:.12g}" if isinstance(value, float) else str(value)[: 4 * room], ""
