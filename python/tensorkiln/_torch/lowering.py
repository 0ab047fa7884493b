"""Interprets a functional ATen graph over traced tensors."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

import tensorkiln as tk
import tensorkiln._torch.aten
from tensorkiln import _core, te
from tensorkiln._torch.aten.formulas import (
    DTYPES,
    Result,
    Tensor,
    at,
    compute,
    convert,
    flatten,
    full,
    has_shape,
    iterate,
    reshape,
    same,
)
from tensorkiln._torch.aten.table import TABLE, arguments_of, refuse
from tensorkiln._torch.nodes import (
    Node,
    inverse,
    is_argument,
    is_assertion,
    is_dense,
    is_number,
    is_view,
    memory_order,
    name_of,
    producer_of,
    record_of,
    symbols_in,
)
from tensorkiln._torch.symbols import SYMBOLIC, Symbols, expression_of

aten = torch.ops.aten
_BY_STRIDES = (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default)


def prepare(module: Any) -> None:
    """Fixes the sizes that a lowering needs as numbers, and notes the symbols that each node brings in."""
    for node in module.graph.nodes:
        for name in getattr(TABLE.get(node.target), "static", ()):
            torch.fx.node.map_arg(arguments_of(node).get(name), lambda size: int(record_of(size)))
    seen: set[Any] = set()
    for node in module.graph.nodes:
        node.meta["new_symbols"] = symbols_in(node) - seen
        seen |= node.meta["new_symbols"]


class Lowering:
    """The values of some nodes. Any other node whose value is asked for becomes an input.

    With `stands_alone` the result is to be a program on its own, with no PyTorch beside it to draw random
    numbers, to check assertions, or to run what it does faster.
    """

    def __init__(self, stands_alone: bool = False) -> None:
        self.symbols = Symbols()
        self.inputs: dict[Node, Tensor] = {}
        """The placeholders. Each has its axes in the order that they have in memory."""
        self.is_determined = True
        """False if PyTorch's results may rightly differ by more than rounding."""
        self._stands_alone = stands_alone
        self._values: dict[Node, Any] = {}

    def value(self, node: Node) -> Any:
        if is_number(node):
            return self.symbols.value(record_of(node))
        if node not in self._values:
            record = record_of(node)
            order = memory_order(record)
            result = self.result(record)
            self.inputs[node] = te.placeholder(
                [result.shape[axis] for axis in order], result.dtype, node.name
            )
            self._values[node] = tk.permute_dims(self.inputs[node], inverse(order))
        return self._values[node]

    def bind(self, node: Node, value: Tensor) -> None:
        self._values[node] = _conformed(value, self.result(record_of(node)))

    def result(self, record: Any, unknown: Any = frozenset()) -> Result:
        if not torch.is_tensor(record) or record.layout != torch.strided or record.is_nested:
            raise refuse("it has a value that is not a dense tensor")
        if not record.is_cpu and not self._stands_alone:
            raise refuse("it has a tensor that is not on the CPU")
        if record.dtype not in DTYPES:
            raise refuse(f"{record.dtype} is not supported")
        shape = (
            None
            if isinstance(size, SYMBOLIC) and size.node.expr.free_symbols & unknown
            else self.symbols.size(size)
            for size in record.shape
        )
        return Result(tuple(shape), DTYPES[record.dtype])

    def lower(self, node: Node) -> None:
        """Raises a `tk.Error` for an operator, or an argument, that has no lowering."""
        if is_assertion(node):
            self._require(node)
        elif is_number(node):
            self._read_number(node)
        elif node.target is operator.getitem:
            self._values[node] = self._values[node.args[0]][node.args[1]]
        else:
            self._values[node] = _core._as_node(node.name, lambda: self._apply(node))

    def _apply(self, node: Node) -> Any:
        record, unknown = record_of(node), node.meta["new_symbols"]
        is_many = isinstance(record, tuple | list)
        records = record if is_many else [record]
        if node.target is torch.ops.higher_order.cond:
            return self._choose([self.result(x, unknown) for x in records], *node.args)
        if node.target not in TABLE:
            raise refuse("")
        lowering, given = TABLE[node.target], arguments_of(node)
        if not self._stands_alone:
            if lowering.is_random:
                raise refuse("it draws from PyTorch's random generator")
            if lowering.is_slower and lowering.is_slower(*torch.fx.node.map_arg(node.args, record_of)):
                raise refuse("PyTorch's is faster at this size")
        if node.target in _BY_STRIDES:
            given |= self._in_storage(node, given)
        args, kwargs = torch.fx.node.map_arg(lowering.bind(node.target, given), self.value)
        self.is_determined &= lowering.is_determined

        outs: list[Any] = [None if x is None else self.result(x, unknown) for x in records]
        if all(out and not unknown and any(same(n, 0) for n in out.shape) for out in outs):
            values = [out and full(out.shape, 0, out.dtype) for out in outs]
        else:
            values = lowering.function(outs if is_many else outs[0], *args, **kwargs)
            values = values if is_many else [values]
            if node.target is aten.as_strided_scatter.default:
                order = memory_order(record)
                values = [
                    tk.permute_dims(reshape(values[0], [outs[0].shape[k] for k in order]), inverse(order))
                ]

        used = {user.args[1] for user in node.users if user.users} if is_many else {0}
        results: list[Tensor] = []
        for index, (value, part) in enumerate(zip(values, records, strict=True)):
            if value is None and index in used:
                raise refuse(f"its result {index} is not supported")
            for size, own in (
                zip(part.shape, value.shape, strict=False) if value is not None and unknown else ()
            ):
                if expression_of(size) in unknown:
                    self.symbols.bind(expression_of(size), own)
                    self.symbols.requirements.append(value)
            results.append(_conformed(value, self.result(part)) if index in used else None)
        return results if is_many else results[0]

    def _read_number(self, node: Node) -> None:
        """Any other number is a formula of those that the graph already has."""
        for symbol in node.meta["new_symbols"]:
            if node.target is aten._local_scalar_dense.default:
                element = at(self.value(node.args[0]), [0] * record_of(node.args[0]).ndim)
                self.symbols.bind(symbol, element.astype("int64" if symbol.is_integer else "float64"))
            elif getattr(node.target, "overloadpacket", None) not in (
                aten.sym_stride,
                aten.sym_storage_offset,
            ):
                raise refuse("")

    def _require(self, node: Node) -> None:
        kind = getattr(node.target, "overloadpacket", None)
        if kind in (
            aten._assert_tensor_metadata,
            aten.sym_constrain_range,
            aten.sym_constrain_range_for_size,
        ):
            return
        if kind not in (aten._assert_scalar, aten._assert_async, aten._linalg_check_errors):
            raise refuse("")
        holds, message = (
            torch.fx.node.map_arg(node.args[0], self.value),
            [*node.args, "an assertion fails"][1],
        )
        if kind is aten._linalg_check_errors:
            holds, message = holds == 0, f"{message}: the matrix cannot be factorised"
        condition = tk.all(holds)() if isinstance(holds, te.Tensor) else holds
        self.symbols.requirements.append(_core._requirement(condition, message))

    def _in_storage(self, node: Node, given: dict[str, Any]) -> dict[str, Any]:
        """For an operator that addresses memory: the elements of its operand's base, and where to start."""
        base = given["self"]
        while is_view(base) and base in self._values and base not in self.inputs:
            base = producer_of(base).args[0]
        whole, own, value = record_of(base), record_of(given["self"]), self.value(base)
        sizes, strides, start = torch.fx.node.map_arg(
            [given[k] for k in ("size", "stride", "storage_offset")], record_of
        )
        # A later call's input may lie elsewhere in its storage.
        is_placed = start is None or base not in self.inputs
        start = (own.storage_offset() if start is None else start) - whole.storage_offset()
        last = sum(((size - 1) * stride for size, stride in zip(sizes, strides, strict=True)), start)
        is_inside = self._stands_alone or statically_known_true(
            (start >= 0) & (last < math.prod(whole.shape))
        )
        is_alike = (whole.dtype, whole.is_conj(), whole.is_neg()) == (
            own.dtype,
            False,
            False,
        ) and not own.is_conj()
        is_whole = base is given["self"] or node.target is not aten.as_strided_scatter.default
        if not (is_placed and is_inside and is_alike and is_whole and is_dense(whole)):
            raise refuse("it depends on how a tensor is laid out in memory")
        return {
            "self": flatten(tk.permute_dims(value, memory_order(whole))),
            "storage_offset": self.symbols.value(start),
        }

    def _choose(self, outs: Sequence[Result], test: Any, if_true: Node, if_false: Node, operands: Any) -> Any:
        """`torch.cond`, as two loops that between them run once."""
        test, operands = torch.fx.node.map_arg((test, operands), self.value)
        taken = convert(convert(flatten(test)(0) if isinstance(test, te.Tensor) else test, tk.bool), tk.int64)
        values = [full(out.shape, 0, out.dtype) for out in outs]
        for count, branch in (taken, if_true), (1 - taken, if_false):
            module = getattr(branch.graph.owning_module, branch.target)
            values = iterate(count, lambda *_, module=module: self._inline(module, operands), *values)
        return values

    def _inline(self, module: Any, operands: Sequence[Any]) -> list[Tensor]:
        prepare(module)
        *nodes, output = module.graph.nodes
        self._values |= zip(module.graph.find_nodes(op="placeholder"), operands, strict=True)
        for node in nodes:
            if node.op == "call_function" and node.meta["new_symbols"]:
                raise refuse("a size in a branch depends on data")
            if is_assertion(node) and node.target is not aten._assert_tensor_metadata.default:
                raise refuse("a branch has an assertion")
            if node.op == "get_attr" and torch.is_tensor(constant := getattr(module, node.target)):
                self._values[node] = te.const(constant.detach())
            elif not is_argument(node):
                self.lower(node)
        return [self.value(node) for node in pytree.tree_leaves(output.args)]


def _conformed(value: Tensor, out: Result) -> Tensor:
    """With the recorded dtype, and PyTorch's formula for each size, so that equal sizes are the same."""
    if any(same(size, 0) for size in out.shape):
        return full(out.shape, 0, out.dtype)
    are_known = zip(value.shape, out.shape, strict=False)
    if value.ndim != len(out.shape) or any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in are_known
    ):
        value = reshape(value, out.shape)
    if value.dtype == out.dtype and has_shape(value, out.shape):
        return value
    return compute(out.shape, lambda *i: convert(value(*i), out.dtype))


def describe(refused: dict[Node, str]) -> str:
    """The operators, each with the reason if there is more to say than that it has no lowering."""
    reasons = {name_of(node): reason for node, reason in refused.items()}
    return ", ".join(f"{name} ({reason})" if reason else name for name, reason in reasons.items())


def lower_all(lowering: Lowering, nodes: Sequence[Node]) -> dict[Node, str]:
    """Lowers those that it can, and gives the reason for each of the others."""
    refused = {}
    for node in nodes:
        if node.op != "call_function" or producer_of(node) in refused:
            continue
        try:
            lowering.lower(node)
        except tk.Error as error:
            refused[node] = str(error)
    return refused
