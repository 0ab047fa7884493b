"""What the command line shows."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorkiln._core import TensorDesc


def printable(text: str) -> str:
    """Escapes control characters, so that a name from a file cannot drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def type_text(desc: TensorDesc) -> str:
    return f"{desc.dtype}[{', '.join(map(str, desc.shape))}]"


def duration_text(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """Yields what moves a bar that vanishes at the end, or None unless stderr is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Compiling", total=None)
        yield lambda phase, done, total: bar.update(
            task, description=f"Compiling: {phase}", completed=done, total=total
        )
