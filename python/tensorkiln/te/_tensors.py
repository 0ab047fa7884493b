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


def gradient(output: _Tensors, inputs: _Tensors, head: _Tensors | None = None) -> list[Tensor]:
    """For each input, the product of `head` and the Jacobian of `output`, as a formula.

    `head` has the shape of `output`, after any axes of its own, with which the results then start too. With
    none, the results are the Jacobians. Several outputs take a head each, and their products are added up.
    """
    return _te.gradient(output, inputs, head)


def scatter(data: Any, indices: Any, updates: Any, reducer: str | None = None) -> Tensor:
    """A copy of `data` with `updates` folded into `data[indices]`, as by NumPy's `np.add.at`.

    `indices` is a tensor, or a tuple with one for each of some leading axes. `reducer` is "sum", "prod",
    "min" or "max". With none, the last update of an element stays.
    """
    if isinstance(updates, int | float | complex):
        updates = _te.const(updates, data.dtype)
    return _te.scatter(data, indices, updates, "" if reducer is None else reducer)


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """Applies `body` to the state for as long as `condition` holds of it, as in JAX.

    The state is a tensor, or a tuple or a list of them, and keeps its dtypes and shapes. Each function is
    called once.
    """
    is_many = isinstance(init, tuple | list)

    def whole(states: list[Tensor]) -> Any:
        return (states if isinstance(init, list) else tuple(states)) if is_many else states[0]

    first = [_te.const(x) if isinstance(x, int | float) else x for x in (init if is_many else [init])]
    return whole(_te.while_loop(lambda s: condition(whole(s)), lambda s: body(whole(s)), first))


def build(inputs: _Tensors, outputs: _Tensors, **options: Any) -> Program:
    """Compiles the outputs as a function of the placeholders in `inputs`. The options are `tk.compile`'s.

    The program's ports have the tensors' names, with a suffix such as "_1" where two would clash.
    """
    return _te.build(inputs, outputs, options)
