"""Tensor expressions: a tensor is a formula for its elements. The names and meanings are TVM's."""

from tensorkiln import _core, _te_math  # noqa: F401 (`_core` defines `_te` and `_te_math`)
from tensorkiln._te import (
    PrimExpr,
    Select,
    Tensor,
    all,
    any,
    as_exprs,
    const,
    if_then_else,
    max_value,
    min_value,
)
from tensorkiln._te_math import *  # noqa: F403
from tensorkiln._te_math import floordiv, floormod, power, round, truncmod
from tensorkiln.te._reductions import comm_reducer, max, min, reduce_axis, sum
from tensorkiln.te._tensors import build, compute, gradient, placeholder, scan, scatter, var, while_loop

nearbyint = round
indexdiv = floordiv
indexmod = floormod
fmod = truncmod
pow = power
size_var = var

__all__ = [
    "PrimExpr",
    "Select",
    "Tensor",
    "all",
    "any",
    "as_exprs",
    "build",
    "comm_reducer",
    "compute",
    "const",
    "fmod",
    "gradient",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "max",
    "max_value",
    "min",
    "min_value",
    "nearbyint",
    "placeholder",
    "pow",
    "reduce_axis",
    "scan",
    "scatter",
    "size_var",
    "sum",
    "var",
    "while_loop",
]
__all__ += [name for name in dir(_te_math) if not name.startswith("_")]
