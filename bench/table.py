"""Markdown tables, printed a row at a time."""


class Table:
    """Each column is as wide as its heading."""

    def __init__(self, headings: list[str]) -> None:
        self._widths = [len(heading) for heading in headings]
        self.add(headings)
        self.add(["-" * width for width in self._widths])

    def add(self, cells: list[str]) -> None:
        padded = [cell.rjust(width) for cell, width in zip(cells, self._widths, strict=True)]
        print("| " + " | ".join([cells[0].ljust(self._widths[0]), *padded[1:]]) + " |", flush=True)
