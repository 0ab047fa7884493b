"""What the command line shows."""

import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tensorkiln import _errors
from tensorkiln._core import TensorDesc


def printable(text: str) -> str:
    """Escapes control characters, so that a name from a file cannot drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def complain(kind: str, message: str) -> None:
    line = " ".join(part.strip() for part in message.strip().split("\n"))
    print(f"tensorkiln: {kind}: {printable(line)}", file=sys.stderr)


def _print(text: str, end: str = "\n") -> None:
    try:
        print(text, end=end, flush=True)
    except OSError as error:
        # Otherwise Python tries again as it exits, and prints a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise _errors.OSError(f"cannot write to stdout: {error.strerror}") from error


def _strict(value: object) -> object:
    """JSON has no NaN, infinities or complex numbers."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, complex):
        return [_strict(value.real), _strict(value.imag)]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


class Report:
    """A command gives both text and fields. Text is printed as it comes, or else the fields at the end."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self.fields: dict[str, object] = {}
        self.failure = ""
        """An error that does not keep the report from being printed."""

    def say(self, text: str = "") -> None:
        if not self._as_json:
            _print(printable(text))

    def write(self, text: str) -> None:
        """A piece of running text, in which lines, tabs and what joins characters stay as they are."""
        if not self._as_json:
            _print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: printable(found[0]), text), end="")

    def say_lines(self, text: str) -> None:
        for line in text.rstrip("\n").split("\n"):
            self.say(line)

    def table(self, rows: Sequence[Sequence[str]], alignments: str) -> None:
        """`alignments` has "<" or ">" for each column."""
        rows = [[printable(cell) for cell in row] for row in rows]
        widths = [min(max(map(len, column)), 60) for column in zip(*rows, strict=True)]
        for row in rows:
            cells = zip(row, alignments, widths, strict=True)
            self.say("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())

    def finish(self) -> None:
        if self._as_json:
            _print(json.dumps(_strict(self.fields), allow_nan=False))


def type_text(desc: TensorDesc | None, dtype: str | None = None) -> str:
    """`dtype` is the name of what the tensor's elements stand for."""
    return "?" if desc is None else f"{dtype or desc.dtype}[{', '.join(map(str, desc.shape))}]"


def type_fields(desc: TensorDesc | None, dtype: str | None = None) -> dict[str, object]:
    return (
        {"dtype": None, "shape": None}
        if desc is None
        else {"dtype": dtype or str(desc.dtype), "shape": desc.shape}
    )


def duration_text(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def size_text(size: int) -> str:
    for unit, scale in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """Yields what moves a bar that vanishes at the end, or None unless stderr is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    task = bar.add_task("Compiling", total=None)

    def move(phase: str, done: int, total: int) -> None:
        bar.update(task, description=f"Compiling: {phase}", completed=done, total=total)
        bar.start()  # Not before, since a download draws bars of its own.

    try:
        yield move
    finally:
        bar.stop()
