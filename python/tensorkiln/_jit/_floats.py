"""Float arguments that become inputs of a program, so that a new value compiles nothing.

The function is given a stand-in that knows the value. Arithmetic on it is recorded, to be done again in
Python on each call. Whatever else asks for the value gets it, and the program then serves that value alone.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorkiln import _core, _te
from tensorkiln.te._sizes import KnownSize

# From all the float arguments of a call to one number.
Formula: TypeAlias = Callable[[Sequence[float]], float]


class Floats:
    """The float arguments during one trace. Those at the positions `inputs` have stand-ins."""

    def __init__(self, values: list[float], inputs: frozenset[int]) -> None:
        self.values = values
        self.inputs = inputs
        self.looked_at: set[int] = set()
        self.placeholders: list[_te.Tensor] = []
        self.formulas: list[Formula] = []

    def stand_ins(self) -> Iterator[object]:
        for i, value in enumerate(self.values):
            yield TracedFloat(self, operator.itemgetter(i), value, {i}) if i in self.inputs else value


class TracedFloat:
    def __init__(self, floats: Floats, formula: Formula, value: float, sources: set[int]) -> None:
        self._floats, self._formula, self._value, self._sources = floats, formula, value, sources
        self._placeholder: _te.Tensor | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance(x, float)`."""
        return float

    def _look(self) -> float:
        self._floats.looked_at |= self._sources
        return self._value

    def _as_input(self) -> _te.Tensor:
        """The array functions call this."""
        if self._placeholder is None:
            self._placeholder = _te.placeholder((), "float64", "scalar")
            self._floats.placeholders.append(self._placeholder)
            self._floats.formulas.append(self._formula)
        return self._placeholder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._look(), name) if hasattr(0.0, name) else object.__getattribute__(self, name)

    def __neg__(self) -> Any:
        return _combine(self, -1.0, operator.mul)


def _combine(x: TracedFloat, other: Any, function: Callable[[Any, Any], Any]) -> Any:
    formula = x._formula
    if type(other) is TracedFloat:
        second, value, sources = other._formula, other._value, x._sources | other._sources
    else:
        second, value, sources = (lambda floats: other), other, x._sources
    try:
        result = function(x._value, value)
    except ArithmeticError:
        x._floats.looked_at |= sources  # The function may catch it.
        raise
    return TracedFloat(x._floats, lambda floats: function(formula(floats), second(floats)), result, sources)


def _binary(function: Callable[[Any, Any], Any], is_recorded: bool) -> Callable[[TracedFloat, Any], Any]:
    def method(self: TracedFloat, other: Any) -> Any:
        if type(other) in (_te.Tensor, _core.Tensor):
            return NotImplemented
        if is_recorded and type(other) in (int, KnownSize, float, TracedFloat):
            return _combine(self, other, function)
        return function(self._look(), other)

    return method


def _looking(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self._look(), *args, **kwargs)


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(b, a)


def _define_operators() -> None:
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        function, is_recorded = getattr(operator, name), name != "pow"  # A power may be complex.
        setattr(TracedFloat, f"__{name}__", _binary(function, is_recorded))
        setattr(TracedFloat, f"__r{name}__", _binary(_reflected(function), is_recorded))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(TracedFloat, f"__{name}__", _binary(getattr(operator, name), False))
    for function in (
        float,
        int,
        complex,
        bool,
        hash,
        repr,
        str,
        format,
        abs,
        round,
        operator.pos,
        math.floor,
        math.ceil,
        math.trunc,
    ):
        setattr(TracedFloat, f"__{function.__name__}__", _looking(function))
    # NumPy then leaves its operators to ours, and refuses its functions rather than making arrays of objects.
    TracedFloat.__array_ufunc__ = None  # type: ignore[attr-defined]
    TracedFloat.__array__ = _looking(np.array)  # type: ignore[attr-defined]


_define_operators()
