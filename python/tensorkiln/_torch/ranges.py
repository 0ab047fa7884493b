"""The named sizes of a module's inputs, and the ranges in which its trace is right.

A trace takes one path through the module's Python, and PyTorch records what that path assumed of the sizes.
Here those conditions become ranges, which the program enforces.
"""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from tensorkiln import _errors
from tensorkiln._torch.aten.decompositions import decompositions
from tensorkiln._torch.aten.whole import KeepWhole

Shapes: TypeAlias = Mapping[str, Sequence[int | str]]
Range: TypeAlias = tuple[int, int | None]

# How far from the example a condition that cannot be proved is tried, size by size.
_FARTHEST = 1 << 17
_LARGEST = (1 << 63) - 1


def check_shapes(shapes: Shapes, examples: Mapping[str, Any]) -> Shapes:
    seen: dict[int | str, int] = {}
    for name, shape in shapes.items():
        if name not in examples:
            raise _errors.ValueError(f"compile: shapes has {name!r}, but the inputs are {list(examples)}")
        actual = tuple(examples[name].shape)
        if not isinstance(shape, Sequence):
            raise _errors.TypeError(f"compile: the shape of {name!r} is {shape!r}; expected sizes and names")
        if len(shape) != len(actual) or any(
            (seen.setdefault(size, value) if isinstance(size, str) else size) != value
            for size, value in zip(shape, actual, strict=True)
        ):
            raise _errors.ValueError(f"compile: the example of {name!r} is {actual}, not {tuple(shape)}")
    return shapes


def export(module: Any, args: Any, kwargs: Any, shapes: Shapes, examples: Mapping[str, Any]) -> Any:
    """A functional graph, with symbols for the named sizes. `examples` are the arguments' tensors."""
    symbols, stand_ins = torch.export.ShapesCollection(), {}
    for name, shape in shapes.items():
        example, axes = examples[name], [axis for axis, size in enumerate(shape) if isinstance(size, str)]
        # At a size of 1, PyTorch's operators take short cuts that suit no other size.
        repeats = [2 if axis in axes and size == 1 else 1 for axis, size in enumerate(example.shape)]
        stand_in = stand_ins[id(example)] = example.repeat(repeats)
        symbols[stand_in] = dict.fromkeys(axes, torch.export.Dim.AUTO(min=1))
    args, kwargs = pytree.tree_map(lambda leaf: stand_ins.get(id(leaf), leaf), (args, kwargs))
    with (
        torch.no_grad(),
        # Otherwise PyTorch takes a symbol to be over 1, and records no condition for `if size == 1`.
        torch.fx.experimental._config.patch(backed_size_oblivious=True),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".*_flat_weights")  # PyTorch's complaint about its own RNNs.
        with KeepWhole():
            traced = torch.export.export(module, args, kwargs, dynamic_shapes=symbols if shapes else None)
        return traced.run_decompositions(decompositions(composites=True))


def contain(ranges: Mapping[str, Range], shapes: Shapes, examples: Mapping[str, Any]) -> bool:
    values = _example_sizes(shapes, examples)
    return all(low <= values[name] <= (high or _LARGEST) for name, (low, high) in ranges.items())


def valid_ranges(
    exported: Any, shapes: Shapes, examples: Mapping[str, Any], dims: Mapping[str, Any]
) -> dict[str, Range]:
    """Those of `dims`, which must be valid, and for the other names the widest around the example."""
    values = _example_sizes(shapes, examples)
    ranges: dict[str, Range] = dict.fromkeys(values, (1, None))
    for name, limits in dims.items():
        if name not in values:
            raise _errors.ValueError(
                f"compile: dims has {name!r}, but the sizes named in shapes are {list(values)}"
            )
        ranges[name] = tuple(limits) if isinstance(limits, Sequence) else (limits, limits)
    conditions = _conditions(exported, shapes, examples) if values else []
    for condition in sorted(conditions, key=lambda condition: len(condition.free_symbols)):
        if _is_proved(condition, ranges):
            continue
        names = [symbol.name for symbol in condition.free_symbols]
        if len(names) == 1 and names[0] in ranges:
            name = names[0]
            low, high = _run_around(condition, values[name], ranges[name])
            if high and low <= high and _is_proved(condition, {name: (low, ranges[name][1])}):
                high = ranges[name][1]
            if (low, high) == ranges[name] or (name not in dims and (high is None or low < high)):
                ranges[name] = low, high
                continue
        text = PythonPrinter().doprint(condition)
        raise _errors.ValueError(
            f"compile: the module's code was traced for sizes where {text}; "
            "narrow the sizes with dims=, fix them in shapes=, or give another example"
        )
    return ranges


def _example_sizes(shapes: Shapes, examples: Mapping[str, Any]) -> dict[str, int]:
    pairs = (pair for name, shape in shapes.items() for pair in zip(shape, examples[name].shape, strict=True))
    return {size: value for size, value in pairs if isinstance(size, str)}


def _conditions(exported: Any, shapes: Shapes, examples: Mapping[str, Any]) -> list[Any]:
    """What the trace assumes, in terms of the names in `shapes`."""
    traced = [
        node.meta["val"]
        for node in exported.graph.find_nodes(op="placeholder")
        if node.name in exported.graph_signature.user_inputs and torch.is_tensor(node.meta["val"])
    ]
    named = [
        (sympy.Symbol(name, integer=True), sympy.sympify(size))
        for port, tensor in zip(examples, traced, strict=True)
        for name, size in zip(shapes.get(port, ()), tensor.shape, strict=False)
        if isinstance(name, str)
    ]
    environment = traced[0].fake_mode.shape_env
    conditions = [guard.expr for guard in environment.guards if not _is_about_layout(guard)]
    conditions += [sympy.Eq(name, size) for name, size in named] + [name >= 1 for name, _ in named]
    # PyTorch records no condition for leaving an axis unsqueezed.
    for node in exported.graph.nodes:
        if getattr(node.target, "overloadpacket", None) is torch.ops.aten.squeeze:
            shape = node.args[0].meta["val"].shape
            axes = node.args[1] if len(node.args) > 1 else range(len(shape))
            squeezed = [
                sympy.sympify(shape[axis]) for axis in ([axes] if isinstance(axes, int) else axes) if shape
            ]
            conditions += [sympy.Ne(size, 1) for size in squeezed if size.free_symbols]
    names = {size: name for name, size in named if size.is_symbol}
    conditions = [environment.replace(condition).xreplace(names) for condition in conditions]
    # A size that depends on data cannot have chosen the path: PyTorch refuses that.
    return [condition for condition in dict.fromkeys(conditions) if not free_unbacked_symbols(condition)]


def _is_about_layout(guard: Any) -> bool:
    """Whether PyTorch's own code only asked if a size is 1, as it does to choose strides or skip a copy."""
    file = getattr(guard.sloc.framework_loc, "filename", "")
    over_one = {symbol.name: (2, None) for symbol in guard.expr.free_symbols}
    return file.startswith(torch.__path__[0] + os.sep) and _is_proved(guard.expr, over_one)


def _is_proved(condition: Any, ranges: Mapping[str, Range]) -> bool:
    if not condition.free_symbols:
        return bool(condition)
    if any(symbol.name not in ranges for symbol in condition.free_symbols):
        return False
    bounds = {
        symbol: ValueRanges(ranges[symbol.name][0], ranges[symbol.name][1] or _LARGEST - 1)
        for symbol in condition.free_symbols
    }
    return bool(bound_sympy(condition, bounds).lower)


def _run_around(condition: Any, example: int, limits: Range) -> Range:
    """The sizes within the limits, next to the example, that meet a condition on one size."""
    (symbol,) = condition.free_symbols
    source = PythonPrinter().doprint(condition.xreplace({symbol: sympy.Symbol("size", integer=True)}))
    holds = eval(f"lambda size: {source}", {"math": math, "torch": torch})
    low, high = limits[0], limits[1] or _LARGEST
    start = min(max(example, low), high)
    low, high = max(low, start - _FARTHEST), min(high, start + _FARTHEST)
    first = next((size + 1 for size in range(start, low - 1, -1) if not holds(size)), low)
    last = next((size - 1 for size in range(start, high + 1) if not holds(size)), high)
    return first, last
