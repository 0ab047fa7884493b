"""Making tensors, and compiling them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import tensorkiln._te as _te
from tensorkiln import _errors

if TYPE_CHECKING:
    from tensorkiln._core import Program, _DTypeLike
    from tensorkiln._te import PrimExpr, Tensor, _Tensors, _Values


def var(name: str = "n", dtype: _DTypeLike = "int64") -> PrimExpr:
    """A size that a run takes from the shape of an input. Each call gives a different one, whatever its name.

    Sizes are int64, whichever integer `dtype` names.
    """
    if not _te.const(0, dtype).dtype.name.startswith(("int", "uint")):
        raise _errors.TypeError(
            f"var: a size is an integer; for a {dtype} input, write te.placeholder((), dtype)"
        )
    return _te.var(name)


def placeholder(shape: _Values, dtype: _DTypeLike | None = "float32", name: str = "placeholder") -> Tensor:
    """An input."""
    return _te.placeholder(shape, "float32" if dtype is None else dtype, name)


def _index_names(fcompute: Callable[..., Any], rank: int, name: str) -> list[str]:
    """The names of the parameters that take the indices."""
    if not callable(fcompute):
        raise _errors.TypeError(f"compute: expected a function for '{name}', got {type(fcompute).__name__}")
    try:
        signature = inspect.signature(fcompute)
    except ValueError:
        return []
    try:
        bound = signature.bind(*range(rank))
    except TypeError:
        axes = "1 axis" if rank == 1 else f"{rank} axes"
        message = f"compute: the shape of '{name}' has {axes}, but its function takes the indices {signature}"
        raise _errors.TypeError(message) from None
    return [parameter for parameter, index in bound.arguments.items() if isinstance(index, int)]


def compute(
    shape: _Values,
    fcompute: Callable[..., _Values],
    name: str = "compute",
    tag: str = "",
    attrs: object = None,
) -> Any:
    """The tensor whose element at each index is `fcompute(*index)`.

    If that returns a tuple, so does this, with a tensor for each member. `tag` and `attrs` guide TVM's
    schedules, and have no effect here.
    """
    sizes = _te.as_exprs(shape)
    tensors = _te.compute(sizes, fcompute, name, _index_names(fcompute, len(sizes), name))
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def scan(
    init: _Tensors,
    update: _Tensors,
    state_placeholder: _Tensors,
    inputs: _Tensors | None = None,
    name: str = "scan",
    tag: str = "",
    attrs: object = None,
) -> Any:
    """A recurrence along the first axis: the rows of `init`, and then those of `update`.

    Row t of `update` reads the earlier rows through `state_placeholder`. Several states are given as lists,
    and give a tuple. `inputs`, `tag` and `attrs` guide TVM's schedules, and have no effect here.
    """
    tensors = _te.scan(init, update, state_placeholder, name)
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def build(inputs: _Tensors, outputs: _Tensors, **options: Any) -> Program:
    """Compiles the outputs as a function of the placeholders in `inputs`. The options are `tk.compile`'s.

    The program's ports have the tensors' names, with a suffix such as "_1" where two would clash.
    """
    return _te.build(inputs, outputs, options)
