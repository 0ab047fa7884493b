"""Reduction axes, and reducers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import tensorkiln._te as _te
from tensorkiln import _errors

if TYPE_CHECKING:
    from tensorkiln._te import PrimExpr, _Value, _Values


def reduce_axis(dom: Sequence[_Value], name: str = "k") -> PrimExpr:
    """An index from `dom[0]` to `dom[1] - 1`, for a reduction. The bounds may use other indices."""
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise _errors.TypeError(f"reduce_axis: expected the bounds as (low, high), got {dom!r}")
    return _te.reduce_axis(dom[0], dom[1], name)


def sum(expr: _Value, axis: _Values, where: _Value | None = None, init: _Values | None = None) -> PrimExpr:
    """`init`, plus `expr` at each index of the axes `where` the condition holds."""
    return _te.sum(expr, axis, where, init)


def _extreme(
    name: str, values: tuple[Any, ...], axis: _Values | None, where: _Value | None, init: _Values | None
) -> PrimExpr:
    pair, reduce = (_te.minimum, _te.min) if name == "min" else (_te.maximum, _te.max)
    if (
        axis is None
        and len(values) == 2
        and (isinstance(values[1], tuple | list) or where is not None or init is not None)
    ):
        return reduce(values[0], values[1], where, init)
    if axis is not None and len(values) == 1:
        return reduce(values[0], axis, where, init)
    if axis is not None or len(values) == 1 or where is not None or init is not None:
        raise _errors.TypeError(f"{name}: expected one expression and axis=, or two or more expressions")
    result: PrimExpr = functools.reduce(pair, values)
    return result


def min(
    expr: _Value,
    *others: _Values,
    axis: _Values | None = None,
    where: _Value | None = None,
    init: _Values | None = None,
) -> PrimExpr:
    """The least value of `expr` over the axes, or the least of several expressions. NaN if any is."""
    return _extreme("min", (expr, *others), axis, where, init)


def max(
    expr: _Value,
    *others: _Values,
    axis: _Values | None = None,
    where: _Value | None = None,
    init: _Values | None = None,
) -> PrimExpr:
    """The greatest value of `expr` over the axes, or the greatest of several expressions. NaN if any is."""
    return _extreme("max", (expr, *others), axis, where, init)


def comm_reducer(
    fcombine: Callable[[Any, Any], _Values], fidentity: Callable[..., _Values], name: str = "reduce"
) -> Callable[..., Any]:
    """A function like `sum` that folds with `fcombine`, which must be associative and commutative.

    `fidentity` takes the dtype of each source, and gives the result of an empty reduction. Given a tuple of
    sources, the reducer passes tuples to `fcombine`, and returns one.
    """

    def reducer(
        expr: _Values, axis: _Values, where: _Value | None = None, init: _Values | None = None
    ) -> Any:
        if isinstance(expr, tuple | list):
            return tuple(_te.reduce(fcombine, fidentity, expr, axis, where, init))
        return _te.reduce(lambda a, b: fcombine(a[0], b[0]), fidentity, expr, axis, where, init)[0]

    reducer.__name__ = name
    return reducer
