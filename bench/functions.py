"""Each function of the array API standard, eager and jitted, beside the faster of NumPy and PyTorch."""

import warnings
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import array_api_compat.numpy as standard
import array_api_compat.torch
import numpy as np
import torch

import tensorkiln as tk
from bench import options, recipes, timing
from bench.peers import Array

PEERS = {"numpy": (np.asarray, [np, standard]), "torch": (torch.from_numpy, [torch, array_api_compat.torch])}
"""A peer's own function is timed if it takes the standard's arguments, and else array-api-compat's."""
UNSPECIFIED = "empty", "empty_like", "unique_values"
"""The standard leaves their elements, or the order of those, open."""
MOST_OUTPUTS = 4096
"""`unstack` can be drawn with a million, and under `tk.jit` each has a kernel."""


def arrays_in(value: Any) -> list[Array]:
    if isinstance(value, dict):
        return arrays_in(list(value.values()))
    if isinstance(value, list | tuple):
        return [array for item in value for array in arrays_in(item)]
    if isinstance(value, torch.Tensor):
        return [value.resolve_conj().numpy()]
    return [np.asarray(value)] if isinstance(value, np.ndarray | np.generic | tk.Tensor) else []


def bound(xp: Any, name: str, arguments: Any, array: Callable[[Array], Any]) -> timing.Contender:
    args, kwargs = recipes.from_tests("array_api_cases").mapped(arguments, array, xp)
    return partial(attrgetter(name)(xp), *args, **kwargs)


def jitted(name: str, arguments: Any) -> timing.Contender:
    def function(*traced: Any) -> Any:
        rest = iter(traced)
        return bound(tk, name, arguments, lambda _: next(rest))()

    return partial(tk.jit(function), *map(tk.asarray, arrays_in(arguments)))


def draw(given: Any, name: str, seed: int, scale: int) -> tuple[Any, int] | None:
    cases = recipes.from_tests("array_api_cases")
    for least_value in 0.1, 1.1:
        try:
            arguments = cases.CASES[name](
                cases.PlainDraw(
                    [zlib.crc32(name.encode()), seed], scale, least_value, recipes.preferred_dtypes(given)
                )
            )
        except MemoryError:  # Another scale can draw another rank.
            return None
        if given.dtype and not any(array.dtype == given.dtype for array in arrays_in(arguments)):
            return None
        outputs = arrays_in(bound(standard, name, arguments, np.asarray)())
        if 0 < len(outputs) <= MOST_OUTPUTS and not any(np.isnan(output).any() for output in outputs):
            return arguments, max(array.size for array in arrays_in(arguments) + outputs)
    return None


def is_right(name: str, call: timing.Contender, expected: Sequence[Array]) -> bool:
    return name in UNSPECIFIED or recipes.agree(arrays_in(call()), expected)


def peer_calls(name: str, arguments: Any, expected: Sequence[Array]) -> dict[str, timing.Contender]:
    calls = {}
    for peer, (array, namespaces) in PEERS.items():
        for xp in namespaces:
            try:
                call = bound(xp, name, arguments, array)
                call()
            except (AttributeError, TypeError, ValueError, IndexError, RuntimeError):
                continue
            if is_right(name, call, expected):
                calls[peer] = call
                break
    return calls


def measure(given: Any, name: str) -> tuple[recipes.Ratios, str]:
    ratios: dict[str, float] = {}
    text = ""
    for size, elements in recipes.SIZES.items():
        arguments = recipes.of_size(partial(draw, given, name), elements, given.seed)
        if arguments is None:
            continue
        expected = arrays_in(bound(standard, name, arguments, np.asarray)())
        ours = {"eager": bound(tk, name, arguments, tk.asarray)}
        if arrays_in(arguments) and name != "from_dlpack":
            ours["jitted"] = jitted(name, arguments)
        if not all(is_right(name, call, expected) for call in ours.values()):
            raise recipes.WrongResultError(recipes.describe(arrays_in(arguments)))
        theirs = peer_calls(name, arguments, expected)
        timings = timing.compare(ours | theirs, given.rounds, recipes.BURST_SECONDS)
        ratios |= {
            f"{size}, {kind}": min(timings.speedup(kind, over=peer) for peer in theirs) for kind in ours
        }
        if size == "large":
            text = f"{recipes.describe(arrays_in(arguments))} in {timings.seconds('eager') * 1e6:.0f} us"
    return ratios, text


def main(argv: list[str]) -> None:
    given = recipes.parser("functions", __doc__).parse_args(argv)
    warnings.simplefilter("ignore")
    torch.set_num_threads(given.threads)
    options.start(given)
    print(f"NumPy {np.__version__}, PyTorch {torch.__version__}. Above 1, Tensorkiln is faster.\n")
    columns = [f"{size}, {kind}" for size in recipes.SIZES for kind in ("eager", "jitted")]
    recipes.report(
        given.names or sorted(recipes.from_tests("array_api_cases").CASES), columns, partial(measure, given)
    )
