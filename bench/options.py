"""The options and the heading that the suites share."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import tensorkiln as tk
from bench import corpus, timing


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got '{text}'")
    return int(text)


def basic_parser(
    suite: str, summary: str | None, rounds: int, threads: bool = True
) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(prog=f"./dev bench {suite}", description=summary)
    result.add_argument("--rounds", type=positive, default=rounds, help="turns that each contender takes")
    if threads:
        result.add_argument("--threads", type=positive, default=tk.get_num_threads())
    return result


def add_models_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--models-dir", type=Path, default=corpus.default_folder(), help="%(default)s")


def parser(
    suite: str,
    summary: str | None,
    rounds: int,
    names: Sequence[str] = (),
    known: Sequence[str] = (*corpus.NAMES, *corpus.SMALL_NETWORKS),
) -> argparse.ArgumentParser:
    """For a suite of models. With `names`, it also takes which of `known` to run, by default those."""

    def model(name: str) -> str:
        if name not in known:
            raise argparse.ArgumentTypeError(f"unknown model '{name}': choose from {', '.join(known)}")
        return name

    result = basic_parser(suite, summary, rounds)
    if names:
        result.add_argument(
            "names", nargs="*", type=model, default=names, metavar="MODEL", help=" ".join(names)
        )
    add_models_dir(result)
    return result


def start(options: argparse.Namespace) -> None:
    """Sizes the pool, and says what the figures that follow were measured on."""
    tk.set_num_threads(options.threads)
    timing.wait_until_idle()
    peer = f"onnxruntime {version('onnxruntime')}"
    print(f"{timing.cpu_name()}, threads: {options.threads}, rounds: {options.rounds}, {peer}")
