"""Nested tuples, lists and dicts, as a hashable outline and the leaves that it leaves out."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorkiln import _core, _errors, _te
from tensorkiln._jit._floats import TracedFloat

_DEEPEST = 100


class Leaf(NamedTuple):
    """A tensor of that type, or else a float."""

    is_tensor: bool
    dtype: Any = None
    shape: tuple[int | str, ...] = ()


class _Static(NamedTuple):
    kind: type
    value: Any
    exact: object  # Tells apart numbers that compare equal, such as 0.0 and -0.0.


class _Branch(NamedTuple):
    kind: type
    keys: tuple[Any, ...] | None
    children: tuple[Tree, ...]


Tree: TypeAlias = Leaf | _Static | _Branch
_FLOAT, _ANY_TENSOR = Leaf(False), Leaf(True)


class Flat:
    """A value taken apart. In a function's result, floats stay in the outline."""

    def __init__(self, value: object, is_result: bool = False) -> None:
        self.tensors: list[Any] = []
        self.floats: list[float] = []
        self.ranges: dict[str, Any] = {}
        self.is_traced = self.has_descs = False
        self.device: str | None = None  # Where its tensors are, if not on the CPU. The caller sets it.
        self._is_result = is_result
        self.tree = self._take(value, 0)

    def _take(self, value: Any, depth: int) -> Tree:
        kind = type(value)
        if kind is float and not self._is_result:
            self.floats.append(value)
            return _FLOAT
        if kind is TracedFloat and self._is_result:
            return _Static(float, float(value), None)
        if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
            return self._branch(kind, None, value, depth)
        if kind is dict:
            return self._branch(kind, tuple(value), value.values(), depth)
        if kind is complex or issubclass(kind, np.generic):
            return _Static(kind, value, repr(value))
        if (tensor := _core._find_tensor(value)) is not None:
            self.tensors.append(tensor)
            return Leaf(True, tensor.dtype, tensor.shape)
        if issubclass(kind, _te.Tensor | _te.PrimExpr):
            self.is_traced = True
            self.tensors.append(value)
            return _ANY_TENSOR
        if kind is _core.TensorDesc and not self._is_result:
            self.has_descs = True
            self.ranges |= value.ranges
            return Leaf(True, value.dtype, value.shape)
        if issubclass(kind, Mapping):
            return self._branch(kind if kind is OrderedDict else dict, tuple(value), value.values(), depth)
        return _Static(kind, value, None)

    def _branch(self, kind: type, keys: tuple[Any, ...] | None, items: Any, depth: int) -> Tree:
        if depth == _DEEPEST:
            raise _errors.ValueError(f"jit: tuples, lists and dicts are nested more than {_DEEPEST} deep")
        return _Branch(kind, keys, tuple([self._take(item, depth + 1) for item in items]))


def rebuild(
    tree: Tree,
    fill: Callable[[Leaf, tuple[object, ...]], object],
    path: tuple[object, ...] = (),
    convert: Callable[[Any], object] | None = None,
) -> Any:
    """The value with that outline. `fill` gives each leaf in turn, and is told the keys that lead to it.

    `convert` is applied to each value that the outline itself holds.
    """
    if isinstance(tree, Leaf):
        return fill(tree, path)
    if isinstance(tree, _Static):
        return tree.value if convert is None else convert(tree.value)
    keys = range(len(tree.children)) if tree.keys is None else tree.keys
    items = [
        rebuild(child, fill, (*path, key), convert) for key, child in zip(keys, tree.children, strict=True)
    ]
    if tree.keys is not None:
        return tree.kind(zip(keys, items, strict=True))
    return tree.kind(items) if tree.kind in (tuple, list) else tree.kind(*items)
