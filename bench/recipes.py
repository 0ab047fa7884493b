"""For the suites that time everything. Their cases come from the tests' recipes, so none is left out."""

import argparse
import importlib
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bench import corpus, options
from bench.peers import Array
from bench.table import Table

SIZES = {"small": 10, "large": 1_000_000}
"""The elements of a case's largest array: from 0.8 to 3 times this."""
BURST_SECONDS = 0.004
_SEEDS = 24

Case = TypeVar("Case")
Ratios = Mapping[str, float]


def preferred_dtypes(given: argparse.Namespace) -> tuple[str, ...]:
    return (given.dtype,) if given.dtype else ("float32", "int32", "complex64")


class WrongResultError(Exception):
    """It holds a description of the case."""


def from_tests(module: str) -> Any:
    folder = str(Path(__file__).parent.parent / "tests" / "python")
    if folder not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(module)


def parser(suite: str, summary: str | None) -> argparse.ArgumentParser:
    result = options.basic_parser(suite, summary, rounds=3)
    result.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    result.add_argument("--seed", type=int, default=0, help="another gives other shapes and options")
    result.add_argument("--dtype", help="only the cases that take it; by default, each in its commonest")
    return result


def of_size(draw: Callable[[int, int], tuple[Case, int] | None], size: int, seed: int) -> Case | None:
    """A case with about `size` elements. `draw(seed, scale)` gives one with its count, if it can be run."""
    for attempt in range(seed * _SEEDS, (seed + 1) * _SEEDS):
        scale, last = 1, 0
        while (drawn := draw(attempt, scale)) is not None and last < drawn[1] <= 3 * size:
            case, last = drawn
            if last >= 0.8 * size:
                return case
            # No case has more than six sizes that grow.
            scale = max(scale + 1, int(scale * (size / last) ** (1 / 6) * 1.15))
    return None


def agree(actual: Sequence[Array], expected: Sequence[Array]) -> bool:
    def is_close(ours: Array, theirs: Array) -> bool:
        if ours.shape != theirs.shape or theirs.dtype.kind not in "fc":
            return np.array_equal(ours, theirs)
        scale = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
        tolerance = max(corpus.TOLERANCE, 4 * float(np.finfo(theirs.dtype).eps))  # For float16.
        return np.allclose(ours, theirs, tolerance, tolerance * scale, equal_nan=True)

    return len(actual) == len(expected) and all(map(is_close, actual, expected))


def describe(arrays: Sequence[Array]) -> str:
    return " ".join("x".join(map(str, array.shape)) or "()" for array in arrays[:3])


def report(
    names: Sequence[str], columns: Sequence[str], measure: Callable[[str], tuple[Ratios, str]]
) -> None:
    """Prints each name's ratios and its large case, and then each column's mean and lowest."""
    table = Table(["name".ljust(26), *columns, "the large case".ljust(60)])
    found: dict[str, list[float]] = {column: [] for column in columns}
    wrong = []
    for name in names:
        try:
            ratios, case = measure(name)
        except WrongResultError as error:
            ratios, case = {}, f"WRONG on {error}"
            wrong.append(name)
        for column, ratio in ratios.items():
            found[column].append(ratio)
        table.add([name, *(f"{ratios[column]:.2f}x" if column in ratios else "" for column in columns), case])
    for name, summary in ("geometric mean", statistics.geometric_mean), ("lowest", min):
        table.add([name, *(f"{summary(ratios):.2f}x" if ratios else "" for ratios in found.values()), ""])
    if wrong:
        sys.exit(f"these differ from the peer: {', '.join(wrong)}")
