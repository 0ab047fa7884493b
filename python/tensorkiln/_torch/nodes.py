"""Questions about the nodes of a functional ATen graph."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from tensorkiln._torch.symbols import SYMBOLIC, expression_of

Node: TypeAlias = Any


def record_of(node: Node) -> Any:
    """A fake tensor, a symbolic number, a sequence of those, or None."""
    return node.meta.get("val")


def is_argument(node: Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def is_number(node: Node) -> bool:
    return isinstance(record_of(node), (*SYMBOLIC, int, float))


def is_assertion(node: Node) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem and record_of(node) is None


def producer_of(node: Node) -> Node:
    """The operator, if this is one of its several results."""
    return producer_of(node.args[0]) if node.target is operator.getitem else node


def is_view(node: Node) -> bool:
    return bool(getattr(producer_of(node).target, "is_view", False))


def name_of(node: Node) -> str:
    """That of the operator, inside any wrapper that makes it functional."""
    wrapped = (x for x in node.args if isinstance(x, torch._ops.OpOverload))
    return str(next(wrapped, node.target)).removesuffix(".default")


def ancestors(nodes: Sequence[Node], ends: Iterable[Node], is_start: Callable[[Node], bool]) -> list[Node]:
    needed = set(ends)
    for node in reversed(nodes):
        if node in needed and not is_start(node):
            needed.update(node.all_input_nodes)
    return [node for node in nodes if node in needed]


def symbols_in(node: Node) -> set[Any]:
    numbers = (n for x in pytree.tree_leaves(record_of(node)) for n in getattr(x, "shape", [x]))
    return {symbol for n in numbers if isinstance(n, SYMBOLIC) for symbol in n.node.expr.free_symbols}


def memory_order(tensor: Any) -> list[int]:
    """The axes, from the one with the longest stride."""

    def typical(stride: Any) -> int:
        if isinstance(stride, int) or stride.node.hint is not None:
            return stride if isinstance(stride, int) else int(stride.node.hint)
        expression = expression_of(stride)
        return int(expression.xreplace(dict.fromkeys(expression.free_symbols, expression_of(64))))

    return sorted(range(tensor.ndim), key=lambda axis: -typical(tensor.stride(axis)))


def inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def is_dense(tensor: Any) -> bool:
    """Whether its elements fill a block of memory, in some order of the axes."""
    expected = 1
    for axis in reversed(memory_order(tensor)):
        size = tensor.shape[axis]
        if not statically_known_true(size == 1) and not statically_known_true(
            tensor.stride(axis) == expected
        ):
            return False
        expected = expected * size
    return True
