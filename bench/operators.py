"""Each ONNX operator alone, small and large, with fixed and symbolic sizes, beside ONNX Runtime."""

import sys
from functools import partial
from typing import Any

import numpy as np

import tensorkiln as tk
from bench import options, peers, recipes, timing

PEER = "onnxruntime"
NEWEST_OPSET = 24
"""ONNX Runtime has few kernels for later versions."""


def draw(operator: str, threads: int, seed: int, scale: int) -> tuple[tuple[Any, Any], int] | None:
    """A use of the operator's latest version in its commonest dtype, and the peer's session for it."""
    uses = recipes.from_tests("onnx_recipes.uses")
    schemas = [s for s in uses.SCHEMAS[operator] if s.since_version <= NEWEST_OPSET and not s.deprecated]
    if not schemas:
        return None
    dtypes = uses.dtypes_of(schemas[-1], schemas[-1].inputs[0])
    dtype = next((t for name in ("float32", "int32") for t in dtypes if t.name == name), dtypes[0])
    use = uses.Use(schemas[-1], dtype, seed, scale)
    fed = {name: value for name, value in use.values.items() if name not in use.parameters}
    try:
        session = peers.onnxruntime_session(
            use.model(use.values, use.parameters).SerializeToString(), threads
        )
        outputs = session.run(None, fed)
    except Exception:  # The peer has no kernel for it. Its exceptions share no other base.
        return None
    is_empty = any(output.size == 0 for output in outputs)
    return None if is_empty or not fed else ((use, session), max(x.size for x in [*fed.values(), *outputs]))


def measure(given: Any, operator: str) -> tuple[recipes.Ratios, str]:
    ratios, text = {}, ""
    for size, elements in recipes.SIZES.items():
        case = recipes.of_size(partial(draw, operator, given.threads), elements, given.seed)
        if case is None:
            continue
        use, session = case
        fed = {name: value for name, value in use.values.items() if name not in use.parameters}
        calls: dict[str, timing.Contender] = {PEER: partial(session.run, None, fed)}
        for kind, symbolic in ("fixed", ()), ("symbolic", fed):
            program = tk.compile(use.model(use.values, use.parameters, symbolic), cache=False)
            if not recipes.agree([np.asarray(y) for y in program.run(fed).values()], session.run(None, fed)):
                sys.exit(f"{operator} on {recipes.describe(list(fed.values()))} differs from {PEER}'s")
            calls[kind] = partial(program.run, fed)
        timings = timing.compare(calls, given.rounds, recipes.BURST_SECONDS)
        ratios |= {f"{size}, {kind}": timings.speedup(kind, over=PEER) for kind in ("fixed", "symbolic")}
        if size == "large":
            text = f"{recipes.describe(list(use.values.values()))} in {timings.seconds('fixed') * 1e6:.0f} us"
    return ratios, text


def main(argv: list[str]) -> None:
    given = recipes.parser("operators", __doc__).parse_args(argv)
    options.start(given)
    print("Above 1, Tensorkiln is faster. A cell is empty if ONNX Runtime ran no such case.\n")
    columns = [f"{size}, {kind}" for size in recipes.SIZES for kind in ("fixed", "symbolic")]
    names = given.names or sorted(recipes.from_tests("onnx_recipes").RECIPES)
    recipes.report(names, columns, partial(measure, given))
