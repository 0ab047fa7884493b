"""What this machine can do at best, measured with formulas that do nothing else."""

import timeit
from dataclasses import dataclass

import numpy as np

from tensorkiln import _core, te
from tensorkiln._cli.arrays import Array


@dataclass(frozen=True)
class Limits:
    flops_per_second: float
    bytes_per_second: float


def _fastest(program: _core.Program, argument: Array, runs: int) -> float:
    return min(timeit.repeat(lambda: program(argument), number=1, repeat=runs))


def _arithmetic() -> float:
    """Independent chains of float32 multiply-adds: enough to hide their latency, and few enough for registers."""
    chains, steps, size = 12, 2048, 4096
    x = te.placeholder((size,), name="x")
    k = te.reduce_axis((0, steps), name="k")
    reducer = te.comm_reducer(
        lambda so_far, term: tuple(a * b + b for a, b in zip(so_far, term, strict=True)),
        lambda *dtypes: tuple(te.const(i, dtype) for i, dtype in enumerate(dtypes)),
    )
    y = te.compute((size,), lambda i: sum(reducer((x[i],) * chains, axis=k)), name="y")
    return 2 * chains * steps * size / _fastest(te.build([x], [y]), np.full(size, 0.5, np.float32), runs=100)


def _bandwidth() -> float:
    """Sums of rows, of far more memory than any cache holds."""
    data = np.ones((1024, 128 * 1024), np.float32)
    x = te.placeholder(data.shape, name="x")
    k = te.reduce_axis((0, data.shape[1]), name="k")
    y = te.compute(data.shape[:1], lambda i: te.sum(x[i, k], axis=k), name="y")
    return data.nbytes / _fastest(te.build([x], [y]), data, runs=8)


def measure() -> Limits:
    """On the whole pool."""
    return Limits(_arithmetic(), _bandwidth())
