"""Each ONNX operator alone, small and large, with fixed and symbolic sizes, beside ONNX Runtime."""

from functools import partial
from typing import Any

import numpy as np

import tensorkiln as tk
from bench import options, peers, recipes, timing
from bench.peers import Array

PEER = "onnxruntime"


def try_use(given: Any, schema: Any, seed: int, scale: int) -> tuple[Any, list[Array]] | None:
    """A use, and the peer's results, if it has any."""
    uses = recipes.from_tests("onnx_recipes.uses")
    dtypes = uses.dtypes_of(schema, schema.inputs[0])
    dtype = next((t for name in recipes.preferred_dtypes(given) for t in dtypes if t.name == name), dtypes[0])
    if given.dtype and dtype.name != given.dtype:
        return None
    use = uses.Use(schema, dtype, seed, scale)
    try:
        # On several threads, the peer's scatters take repeated indices in any order.
        return use, session_of(use, threads=1).run(None, fed_to(use))
    except Exception:  # The peer has no kernel for it. Its exceptions share no other base.
        return None


def draw(given: Any, operator: str, seed: int, scale: int) -> tuple[tuple[Any, list[Array]], int] | None:
    """It is of the latest version that the peer runs."""
    schemas = recipes.from_tests("onnx_recipes.uses").SCHEMAS[operator]
    schema = next((s for s in reversed(schemas) if not s.deprecated and try_use(given, s, seed, 1)), None)
    case = None if schema is None else try_use(given, schema, seed, scale)
    if case is None or not (fed := fed_to(case[0])):
        return None
    sizes = [x.size for x in [*fed.values(), *case[1]]]
    return (case, max(sizes)) if min(sizes) > 0 else None


def fed_to(use: Any) -> dict[str, Array]:
    return {name: value for name, value in use.values.items() if name not in use.parameters}


def session_of(use: Any, threads: int) -> Any:
    return peers.onnxruntime_session(use.model(use.values, use.parameters).SerializeToString(), threads)


def measure(given: Any, operator: str) -> tuple[recipes.Ratios, str]:
    ratios: dict[str, float] = {}
    text = ""
    for size, elements in recipes.SIZES.items():
        case = recipes.of_size(partial(draw, given, operator), elements, given.seed)
        if case is None:
            continue
        use, expected = case
        fed, session = fed_to(use), session_of(use, given.threads)
        calls: dict[str, timing.Contender] = {PEER: partial(session.run, None, fed)}
        for kind, symbolic in ("fixed", ()), ("symbolic", fed):
            program = tk.compile(use.model(use.values, use.parameters, symbolic), cache=False)
            if not recipes.agree([np.asarray(y) for y in program.run(fed).values()], expected):
                raise recipes.WrongResultError(recipes.describe(list(fed.values())))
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
