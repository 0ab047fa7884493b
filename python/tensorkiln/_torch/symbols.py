"""PyTorch's symbolic numbers as ours, with Python's arithmetic: `//` rounds down, and floats have 64 bits."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch

import tensorkiln as tk
from tensorkiln import te
from tensorkiln._torch.aten.formulas import (
    Expr,
    Size,
    Tensor,
    compute,
    convert,
    known,
    maximum,
    minimum,
    select,
)
from tensorkiln._torch.aten.table import refuse

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _real(x: Expr) -> Expr:
    return convert(x, tk.float64)


def _whole(rounding: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda x: rounding(x).astype("int64")


def _folding(function: Callable[[Expr, Expr], Expr]) -> Callable[..., Expr]:
    return lambda *operands: functools.reduce(function, operands)


def _power(base: Expr, exponent: Expr) -> Expr:
    if isinstance(exponent, int) and exponent >= 0:
        return base**exponent
    return te.power(_real(base), _real(exponent))


# By the name of the class, which is SymPy's or PyTorch's.
_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Max": _folding(maximum),
    "Min": _folding(minimum),
    "And": te.all,
    "Or": te.any,
    "Not": operator.invert,
    "Equality": lambda a, b: te.subtract(a, b).equal(0),
    "Unequality": lambda a, b: ~te.subtract(a, b).equal(0),
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "Where": select,
    "ExprCondPair": lambda value, condition: (value, condition),
    "Piecewise": lambda *pairs: functools.reduce(
        lambda rest, p: select(p[1], p[0], rest), pairs[-2::-1], pairs[-1][0]
    ),
    "Identity": lambda x: x,
    "Abs": abs,
    "Pow": _power,
    "FloatPow": _power,
    "PowByNatural": lambda a, b: te.round(_real(_power(a, b))).astype("int64"),
    "FloatTrueDiv": lambda a, b: _real(a) / _real(b),
    "IntTrueDiv": lambda a, b: _real(a) / _real(b),
    "ToFloat": _real,
    "TruncToFloat": te.trunc,
    "TruncToInt": _whole(te.trunc),
    "RoundToInt": _whole(te.round),
    "FloorToInt": _whole(te.floor),
    "floor": _whole(te.floor),
    "CeilToInt": _whole(te.ceil),
    "ceiling": _whole(te.ceil),
    "BitwiseFn_bitwise_and": operator.and_,
    "BitwiseFn_bitwise_or": operator.or_,
    "BitwiseFn_bitwise_xor": operator.xor,
}
_DIVISIONS = {
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
}


def expression_of(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


class Symbols:
    """The values of one graph's symbols."""

    def __init__(self) -> None:
        self.sizes: dict[Any, Expr] = {}
        """The symbols that were used with no value, and so are sizes of the program's inputs,"""
        self.numbers: dict[Any, Tensor] = {}
        """or inputs of their own, if they may be negative or are floats."""
        self.requirements: list[Tensor] = []
        """Tensors whose sizes each run must work out and check, even if no result needs them."""
        self._values: dict[Any, Expr] = {}
        self._as_sizes: dict[Any, Size] = {}

    def bind(self, symbol: Any, value: Expr) -> None:
        self._values.setdefault(symbol, value)

    def value(self, number: Any) -> Expr:
        if not isinstance(number, SYMBOLIC):
            return number
        expression = number.node.expr
        return (
            self._as_sizes.get(expression)
            if expression in self._as_sizes
            else self._evaluate(expression, number.node.shape_env)
        )

    def size(self, number: Any) -> Size:
        """The same, in the form that a shape has."""
        value = self.value(number)
        if isinstance(value, int) or number.node.expr in self._as_sizes:
            return value
        holder = compute([value, 0], lambda *_: 0)
        self.requirements.append(holder)
        return self._as_sizes.setdefault(number.node.expr, known(holder.shape[0]))

    def _evaluate(self, expression: Any, environment: Any) -> Expr:
        if expression not in self._values:
            self._values[expression] = self._work_out(expression, environment)
        return self._values[expression]

    def _work_out(self, expression: Any, environment: Any) -> Expr:
        if expression.is_Symbol:
            return self._unknown(expression, environment.var_to_range[expression].lower)
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        name, operands = type(expression).__name__, [self._evaluate(x, environment) for x in expression.args]
        if name in _DIVISIONS:
            # A quotient is a formula of sizes only if its divisor is seen to be positive.
            is_positive = environment.bound_sympy(expression.args[1]).lower >= 1 and not isinstance(
                operands[1], int
            )
            return _DIVISIONS[name](operands[0], maximum(operands[1], 1) if is_positive else operands[1])
        if name.startswith("OpaqueUnaryFn_"):
            return getattr(te, name.removeprefix("OpaqueUnaryFn_"))(_real(operands[0]))
        if name not in _FUNCTIONS:
            raise refuse(f"the number {expression} is not supported")
        # An integer that is data would make a float beside it a float32.
        if any(x.is_integer is not True and isinstance(x, sympy.Expr) for x in expression.args) and name in (
            "Add",
            "Mul",
        ):
            operands = [_real(x) for x in operands]
        return _FUNCTIONS[name](*operands)

    def _unknown(self, symbol: Any, lowest: Any) -> Expr:
        if symbol.is_integer and lowest >= 0:
            return self.sizes.setdefault(symbol, te.var(symbol.name))
        dtype = tk.int64 if symbol.is_integer else tk.float64
        return self.numbers.setdefault(symbol, te.placeholder((), dtype, symbol.name))()
