"""The `tensorkiln` command: its arguments, and how it ends."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from tensorkiln._cli import commands
from tensorkiln._cli.terminal import printable
from tensorkiln._errors import Error


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tensorkiln: error: {printable(message)} (see '{self.prog} --help')\n")


def _named_file(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if not name or not file:
        raise argparse.ArgumentTypeError(f"expected NAME=FILE.npy, got '{text}'")
    return name, Path(file)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.replace("x", ",").split(",")
    if not name or not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"expected a name and sizes, such as input_ids=1,128, got '{text}'")
    return name, tuple(map(int, parts))


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got '{text}'")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    model = _Parser(add_help=False)
    model.add_argument("model", type=Path, metavar="MODEL", help="an ONNX file")
    model.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=1,128",
        help="compile for this shape of an input",
    )
    model.add_argument("--threads", type=_count, metavar="N", help="the default is every CPU")
    inputs = _Parser(add_help=False, parents=[model])
    inputs.add_argument(
        "-i",
        "--input",
        type=_named_file,
        action="append",
        default=[],
        metavar="NAME=FILE.npy",
        help="an input; any that is not given is made up",
    )

    parser = _Parser(prog="tensorkiln", description="Compiles ONNX models to machine code, and runs them.")
    choices = parser.add_subparsers(metavar="COMMAND", required=True)
    run = choices.add_parser("run", parents=[inputs], help="run a model once")
    run.add_argument("-o", "--output", type=Path, metavar="OUT.npz", help="save the outputs")
    run.set_defaults(command=commands.run)
    bench = choices.add_parser("bench", parents=[inputs], help="time a model")
    bench.add_argument("--runs", type=_count, metavar="N", help="the default is two seconds' worth")
    bench.add_argument(
        "--profile",
        type=Path,
        nargs="?",
        const=Path("tensorkiln-trace.json"),
        metavar="TRACE.json",
        help="also time each kernel, and save a trace for Perfetto (by default, %(const)s)",
    )
    bench.set_defaults(command=commands.bench)
    inspect = choices.add_parser("inspect", parents=[model], help="show a model's ports and its kernels")
    inspect.set_defaults(command=commands.inspect)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 for a failure, and 2 for arguments that make no sense."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # So that `tensorkiln inspect MODEL | head` ends quietly.
    options = _parser().parse_args(argv)
    try:
        options.command(options)
    except (Error, OSError, MemoryError) as error:
        message = " ".join(line.strip() for line in str(error).splitlines())
        print(f"tensorkiln: error: {printable(message)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
