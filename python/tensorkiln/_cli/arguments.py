"""The commands and their options. Each command is the module of its name."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from tensorkiln._cli.terminal import complain


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain("error", f"{message} (see '{self.prog} --help')")
        self.exit(2)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.replace("x", ",").split(",") if sizes else []
    if not name or not all(part.strip().isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"expected a name and sizes, such as input_ids=1,128, got '{text}'")
    return name, tuple(map(int, parts))


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got '{text}'")
    return int(text)


def tolerance(text: str) -> float:
    """argparse's message names this function: "invalid tolerance value"."""
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def _archive(text: str) -> Path:
    if text.lower().endswith((".npy", ".pb")):
        raise argparse.ArgumentTypeError(f"the outputs are saved as an .npz archive, so not as '{text}'")
    return Path(text)


def _model_options() -> _Parser:
    options = _Parser(add_help=False)
    options.add_argument("model", type=Path, metavar="MODEL", help="an .onnx or .kiln file")
    options.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=1,128",
        help="fix the shape of an input",
    )
    options.add_argument("--threads", type=_count, metavar="N", help="the default is every CPU")
    options.add_argument("--device", help="cpu, opencl[:N] or cuda[:N]")
    options.add_argument("--precision", metavar="int8", help="quantise a float model as it is compiled")
    options.add_argument(
        "--calibration",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="PATH",
        help="typical inputs, for --precision: a .npz, .npy or .pb file for each run, or a folder of them",
    )
    options.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    return options


def _add_inputs(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="inputs from a .npy, .npz or .pb file; any that is not given is made up",
    )


def _add_run(run: argparse.ArgumentParser) -> None:
    _add_inputs(run)
    run.add_argument("-o", "--output", type=_archive, metavar="OUT.npz", help="save the outputs")
    run.add_argument(
        "--compare",
        action="store_true",
        help="check the outputs against ONNX Runtime, and name the first node that differs",
    )
    run.add_argument(
        "--reference", type=Path, metavar="MODEL.onnx", help="compare, with ONNX Runtime running this file"
    )
    run.add_argument(
        "--tolerance",
        type=tolerance,
        metavar="ERROR",
        help="compare, allowing this relative error; the default is 0.001, or 0.05 with 16-bit floats",
    )


def _add_bench(bench: argparse.ArgumentParser) -> None:
    _add_inputs(bench)
    bench.add_argument("--runs", type=_count, metavar="N", help="the default is two seconds' worth")
    bench.add_argument(
        "--profile",
        type=Path,
        nargs="?",
        const=Path("tensorkiln-trace.json"),
        metavar="TRACE.json",
        help="also time each kernel, and save a trace for Perfetto (by default, %(const)s)",
    )


def _add_inspect(inspect: argparse.ArgumentParser) -> None:
    view = inspect.add_mutually_exclusive_group()
    view.add_argument("--kernels", action="store_true", help="also compile it, and list the kernels")
    view.add_argument(
        "--draw",
        choices=["before", "after"],
        help="print the graph before or after fusion in Graphviz's language, instead of the tables",
    )


def _add_compile(compile: argparse.ArgumentParser) -> None:
    compile.add_argument(
        "-o", "--output", type=Path, metavar="OUT.kiln", help="the default is MODEL with the suffix .kiln"
    )
    compile.add_argument(
        "--target",
        help="a CPU such as avx2, avx2-vnni, avx512, avx512-vnni, neon or neon-dot; the default is this one",
    )


def _add_chat(chat: argparse.ArgumentParser) -> None:
    chat.add_argument("source", metavar="SOURCE", help="a .gguf file, a folder, or a Hugging Face name")
    chat.add_argument("prompt", nargs="?", metavar="PROMPT", help="without one, each line of input is a turn")
    chat.add_argument("--system", metavar="TEXT", help="a system message")
    chat.add_argument("--precision", choices=["int8", "int4"], help="quantise a checkpoint of floats")
    chat.add_argument("--threads", type=_count, metavar="N", help="the default is every CPU")
    chat.add_argument("--max-tokens", type=_count, metavar="N", help="in each reply")
    chat.add_argument(
        "--temperature", type=float, default=0, metavar="T", help="the default is 0: the likeliest token"
    )
    chat.add_argument("--top-k", type=_count, metavar="K", help="draw from the K likeliest tokens")
    chat.add_argument(
        "--top-p", type=float, metavar="P", help="draw from the fewest that have this probability"
    )
    chat.add_argument("--seed", type=int, metavar="N")
    chat.add_argument("--stop", action="append", default=[], metavar="TEXT", help="end a reply before this")
    chat.add_argument("--json", action="store_true", help="print one JSON object instead of text")


def parser() -> argparse.ArgumentParser:
    main = _Parser(prog="tensorkiln", description="Compiles ONNX models to machine code, and runs them.")
    commands = main.add_subparsers(metavar="COMMAND", dest="command", required=True)
    for name, add_options, summary in [
        ("run", _add_run, "run a model once"),
        ("bench", _add_bench, "time a model"),
        ("inspect", _add_inspect, "list a model's ports, operators and weights, or draw it"),
        ("compile", _add_compile, "save a model and its machine code as a .kiln file"),
    ]:
        add_options(commands.add_parser(name, parents=[_model_options()], help=summary))
    _add_chat(commands.add_parser("chat", help="talk to a language model"))
    return main


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    main = parser()
    options, rest = main.parse_known_args(argv)
    # argparse takes a positional argument to be left out as soon as an option comes before it.
    if (
        options.command == "chat"
        and options.prompt is None
        and len(rest) == 1
        and not rest[0].startswith("--")
    ):
        options.prompt = rest[0]
        return options
    return main.parse_args(argv)
