"""Lines up cells in columns."""

from collections.abc import Collection, Sequence

from graphtape.cli.render.terminal import Part, cells, fit

GAP = 2
_NARROWEST = 16


class Grid:
    def __init__(
        self,
        headings: Sequence[str],
        rows: Sequence[Sequence[Part]],
        right: Collection[int],
        room: int | None = None,
    ) -> None:
        """`right` are the columns of figures. Given `room`, the others shrink to fit into it."""
        self.heading = [(heading, "dim") for heading in headings]
        self._right = right
        self._widths = [
            max(cells(text) for text, _ in column)
            for column in zip(self.heading, *rows, strict=True)
        ]
        if room is not None:
            self._shrink(room)

    @property
    def width(self) -> int:
        return sum(self._widths) + GAP * len(self._widths)

    def line(self, row: Sequence[Part]) -> list[Part]:
        parts = []
        for index, (size, (text, style)) in enumerate(zip(self._widths, row, strict=True)):
            text = fit(text, size)
            padding = (" " * (size - cells(text)), "")
            parts += [padding, (text, style)] if index in self._right else [(text, style), padding]
            parts.append((" " * GAP, ""))
        return parts

    def _shrink(self, room: int) -> None:
        """The widest columns give way first."""
        wanted = self._widths
        for most in range(room, _NARROWEST - 1, -1):
            self._widths = [w if i in self._right else min(w, most) for i, w in enumerate(wanted)]
            if self.width - GAP <= room:
                return
