"""The `tensorkiln` command: how it starts and ends."""

import importlib
import io
import signal
import sys
import warnings
from collections.abc import Sequence

from tensorkiln._cli import arguments
from tensorkiln._cli.terminal import Report, complain
from tensorkiln._errors import Error


def _execute(argv: Sequence[str] | None) -> int:
    options = arguments.parse(argv)
    report = Report(as_json=options.json)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
        importlib.import_module(f"{__name__}.{options.command}").execute(options, report)
    report.finish()
    if report.failure:
        complain("error", report.failure)
    return 1 if report.failure else 0


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 for a failure, and 2 for arguments that make no sense."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # So that `tensorkiln inspect MODEL | head` ends quietly.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _execute(argv)
    except (Error, OSError, MemoryError) as error:
        complain("error", str(error) or "out of memory")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
