"""Sparse matrix-vector products and stencils in time, as plain formulas, beside SciPy and Numba."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
import scipy.sparse

import tensorkiln as tk
from bench import corpus, options, timing
from bench.peers import US, Array
from bench.table import Table
from tensorkiln import te

NONZEROS = 2_000_000
Case = tuple[str, timing.Contender, dict[str, timing.Contender]]


@tk.jit
def sparse_product(starts: Any, columns: Any, values: Any, x: Any) -> Any:
    def row(i: Any) -> Any:
        j = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(values[j] * x[columns[j]], axis=j)

    return te.compute((starts.shape[0] - 1,), row)


@tk.jit
def heat(start: Any, steps: int) -> Any:
    height, width = start.shape
    u = te.placeholder((steps + 1, height, width))

    def update(t: Any, i: Any, j: Any) -> Any:
        inside = te.all(i > 0, i < height - 1, j > 0, j < width - 1)
        around = u[t - 1, i - 1, j] + u[t - 1, i + 1, j] + u[t - 1, i, j - 1] + u[t - 1, i, j + 1]
        return te.if_then_else(inside, 0.25 * around, u[t - 1, i, j])

    return te.scan(start[None], te.compute(u.shape, update), u)[-1]


def _loops_for_heat(start: Array, steps: int) -> Array:
    u, v = start.copy(), start.copy()
    for _ in range(steps):
        for i in numba.prange(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = np.float32(0.25) * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, v = v, u
    return u


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for in_row in 5, 20, 200:
        size = NONZEROS // in_row
        starts = np.r_[0, rng.poisson(in_row, size).cumsum()].astype(np.int32)
        columns = rng.integers(0, size, starts[-1], np.int32)
        values, x = rng.random(starts[-1], np.float32), rng.random(size, np.float32)
        matrix = scipy.sparse.csr_array((values, columns, starts), (size, size))
        ours = partial(sparse_product, starts, columns, values, x)
        yield f"sparse, {in_row} in a row", ours, {"SciPy": partial(matrix.dot, x)}
    loops: dict[str, Callable[..., Array]] = {
        "Numba": numba.njit(_loops_for_heat),
        "parallel Numba": numba.njit(_loops_for_heat, parallel=True),
    }
    for size, steps in (64, 1000), (500, 100), (2000, 10):
        start = rng.random((size, size), np.float32)
        peers: dict[str, timing.Contender] = {name: partial(f, start, steps) for name, f in loops.items()}
        yield f"heat, {size}x{size}, {steps} steps", partial(heat, start, steps), peers


def main(argv: list[str]) -> None:
    given = options.basic_parser("irregular", __doc__, timing.ROUNDS).parse_args(argv)
    numba.set_num_threads(given.threads)
    options.start(given)
    print(f"SciPy {scipy.__version__}, Numba {numba.__version__}. Above 1, the formula is faster.\n")
    table = Table(["formula".ljust(26), "time, ms", "the fastest peer", "vs that"])
    for name, ours, peers in cases():
        for theirs in peers.values():
            corpus.check(US, np.asarray(ours()), np.asarray(theirs()))
        timings = timing.compare({US: ours, **peers}, given.rounds)
        best = min(peers, key=timings.seconds)
        table.add([name, f"{timings.seconds(US) * 1e3:.2f}", best, f"{timings.speedup(US, over=best):.2f}x"])
