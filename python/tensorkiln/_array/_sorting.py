"""Sorting, searching and sets. The two zeros are equal, and NaN sorts after every number."""

from typing import NamedTuple, SupportsIndex

from tensorkiln._array._types import Operand, Result
from tensorkiln._core import _call, _call_for_list


def sort(x: Operand, /, axis: SupportsIndex = -1, *, descending: bool = False, stable: bool = True) -> Result:
    """The elements in order along an axis. Equal ones keep their order, whatever `stable` says."""
    return _call("sort", x, axis=axis, descending=descending)


def argsort(
    x: Operand, /, axis: SupportsIndex = -1, *, descending: bool = False, stable: bool = True
) -> Result:
    """The positions of the elements that `sort` gives."""
    return _call("argsort", x, axis=axis, descending=descending)


def nonzero(x: Operand, /) -> tuple[Result, ...]:
    """For each axis, the indices of the elements that are not zero, in row-major order."""
    return tuple(_call_for_list("nonzero", x))


def searchsorted(x1: Operand, x2: Operand, /, side: str = "left", sorter: Operand = None) -> Result:
    """Where each element of `x2` belongs in `x1`, which ascends, or does so in the order `sorter`.

    `side` is "left" or "right" of its equals. If `x1` has several rows, each has its own row of `x2`.
    """
    return _call("searchsorted", x1, x2, sorter, side=side)


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Result:
    """Whether each element of `x1` equals one of `x2`, or with `invert` none."""
    return _call("isin", x1, x2, invert=invert)


class UniqueAllResult(NamedTuple):
    values: Result
    indices: Result
    inverse_indices: Result
    counts: Result


class UniqueCountsResult(NamedTuple):
    values: Result
    counts: Result


class UniqueInverseResult(NamedTuple):
    values: Result
    inverse_indices: Result


def unique_all(x: Operand, /) -> UniqueAllResult:
    """`unique_values`, where each first occurs in `x` flattened, which each element is, and their counts."""
    return UniqueAllResult(*_call_for_list("unique_all", x))


def unique_counts(x: Operand, /) -> UniqueCountsResult:
    """`unique_values`, and how often each occurs."""
    return UniqueCountsResult(*_call_for_list("unique_counts", x))


def unique_inverse(x: Operand, /) -> UniqueInverseResult:
    """`unique_values`, and which of them each element is."""
    return UniqueInverseResult(*_call_for_list("unique_inverse", x))


def unique_values(x: Operand, /) -> Result:
    """The distinct elements, in ascending order. Each NaN is distinct."""
    return _call("unique_values", x)
