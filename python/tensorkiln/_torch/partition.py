"""Divides a functional ATen graph between programs and PyTorch.

Programs compute the tensors, and each operator that has no lowering runs in PyTorch between two of them.
PyTorch also takes the views that the graph returns, so that results share memory and have strides as they do
without compiling, and it checks the assertions.
"""

import collections
import dataclasses
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

import tensorkiln as tk
from tensorkiln._torch.aten.formulas import Tensor, same
from tensorkiln._torch.aten.table import refuse
from tensorkiln._torch.lowering import Lowering, lower_all, prepare
from tensorkiln._torch.nodes import (
    Node,
    ancestors,
    inverse,
    is_argument,
    is_assertion,
    is_dense,
    is_number,
    is_view,
    memory_order,
    producer_of,
    record_of,
)
from tensorkiln._torch.symbols import expression_of


@dataclasses.dataclass
class Stage:
    """One program's share. A call has the values of `leaves`, and then one for each of `carried`."""

    leaves: list[Node]
    nodes: list[Node]
    outputs: list[Node]
    lowering: Lowering
    results: list[Tensor]
    carried: dict[Any, Tensor]
    """A placeholder for each symbol that is the size of no other input."""

    def run_in_pytorch(self, args: Sequence[Any]) -> list[Any]:
        values = dict(zip(self.leaves, args, strict=False))
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for node in self.lowering.inputs:
                values[node] = values[node].permute(inverse(memory_order(record_of(node))))
            for node in self.nodes:
                positional, named = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = node.target(*positional, **named)
            return [values[node].permute(memory_order(record_of(node))).contiguous() for node in self.outputs]


class Partition:
    """`refused` has the reason for each operator that is left to PyTorch."""

    def __init__(self, module: Any) -> None:
        prepare(module)
        self._module, self._nodes = module, list(module.graph.nodes)
        self.refused = lower_all(Lowering(), [node for node in self._nodes if not is_assertion(node)])
        self._keep_layouts()
        self._levels = self._assign_levels()
        self._wanted: dict[int, set[Node]] = collections.defaultdict(set)
        self._ends = [node for node in self._nodes if node.op == "output" or is_assertion(node)]
        self._want(given for node in [*self._ends, *self.refused] for given in node.all_input_nodes)
        self.stages: dict[int, Stage] = {}
        for level in range(max(self._levels.values(), default=0), -1, -1):
            if self._wanted[level]:
                self.stages[level] = self._lower(level)

    def around(self, runner_for: Callable[[Stage], Callable[..., Sequence[Any]]]) -> Any:
        """The whole graph, with a call in place of each stage."""
        graph = torch.fx.Graph()
        copies = {node: graph.node_copy(node) for node in self._nodes if is_argument(node)}

        def copy_of(node: Node) -> Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy_of)
            return copies[node]

        def permuted(copy: Node, order: list[int]) -> Node:
            return copy if order == sorted(order) else graph.call_method("permute", (copy, order))

        def fed(node: Node) -> Node:
            copy, record = copy_of(node), record_of(node)
            # DLPack has no way to say that a tensor is lazily conjugated or negated.
            if record.is_complex() or record.is_neg():
                copy = graph.call_method("resolve_neg", (graph.call_method("resolve_conj", (copy,)),))
            return permuted(copy, memory_order(record))

        def carrier(symbol: Any, port: Tensor) -> Node:
            node, axis = self._source_of(symbol)
            number = copy_of(node) if axis is None else graph.call_method("size", (copy_of(node), axis))
            if port.ndim:
                return graph.call_function(torch.empty, (number, 0), {"dtype": torch.bool, "device": "cpu"})
            dtype = torch.int64 if symbol.is_integer else torch.float64
            return graph.call_function(torch.tensor, (number,), {"dtype": dtype, "device": "cpu"})

        for level in range(max(self._levels.values(), default=0) + 1):
            if stage := self.stages.get(level):
                args = [(fed if node in stage.lowering.inputs else copy_of)(node) for node in stage.leaves]
                args += [carrier(*pair) for pair in stage.carried.items()]
                results = graph.call_function(runner_for(stage), tuple(args))
                for index, node in enumerate(stage.outputs):
                    result = graph.call_function(operator.getitem, (results, index))
                    copies[node] = permuted(result, inverse(memory_order(record_of(node))))
            for node in self.refused:
                if self._levels[node] == level + 1:
                    copy_of(node)
        for node in self._ends:
            copy_of(node)
        return torch.fx.GraphModule(self._module, graph)

    def _is_given(self, node: Node) -> bool:
        return is_argument(node) or producer_of(node) in self.refused

    def _is_computed(self, node: Node) -> bool:
        """Whether one program makes it. Views and numbers are free, and are made wherever they are used."""
        return not (self._is_given(node) or is_view(node) or is_number(node) or is_assertion(node))

    def _keep_layouts(self) -> None:
        """A program's results have no gaps, so PyTorch must make any with gaps whose memory it addresses."""
        for node in reversed(self._nodes):
            if node in self.refused and "as_strided" in str(node.target):
                base = node.args[0]
                while is_view(base):
                    base = producer_of(base).args[0]
                if self._is_computed(base) and not is_dense(record_of(base)):
                    self.refused[producer_of(base)] = "it has gaps in memory"
        self.refused = {node: self.refused[node] for node in self._nodes if node in self.refused}

    def _assign_levels(self) -> dict[Node, int]:
        """The stage of each node. A refused one runs just before its own."""
        levels: dict[Node, int] = {}
        latest = 1
        for node in self._nodes:
            levels[node] = max((levels[given] for given in node.all_input_nodes), default=0)
            if node in self.refused:
                # They stay in order, since random ones share a generator.
                waits = (levels[given] + (not self._is_given(given)) for given in node.all_input_nodes)
                levels[node] = latest = max([latest, *waits])
        # What only later stages use moves to the first of them, so that a weight is beside its product.
        for node in reversed(self._nodes):
            users = [user for user in node.users if user.op != "output" and not is_assertion(user)]
            if users and not self._is_given(node):
                levels[node] = max(levels[node], min(levels[user] - (user in self.refused) for user in users))
        return {node: levels[producer_of(node)] for node in self._nodes}

    def _want(self, nodes: Iterable[Node]) -> None:
        """PyTorch is to have their values."""
        for node in ancestors(
            self._nodes, nodes, lambda node: self._is_given(node) or self._is_computed(node)
        ):
            if self._is_computed(node):
                self._wanted[self._levels[node]].add(node)

    def _lower(self, level: int) -> Stage:
        def is_leaf(node: Node) -> bool:
            return self._is_given(node) or (self._is_computed(node) and self._levels[node] != level)

        outputs = [node for node in self._nodes if node in self._wanted[level]]
        needed = ancestors(self._nodes, outputs, is_leaf)
        leaves, nodes = (
            [node for node in needed if is_leaf(node)],
            [node for node in needed if not is_leaf(node)],
        )
        lowering = Lowering()
        for node in nodes:
            lowering.lower(node)
        results = [tk.permute_dims(lowering.value(node), memory_order(record_of(node))) for node in outputs]

        sizes = [
            size for port in lowering.inputs.values() for size in port.shape if not isinstance(size, int)
        ]
        carried = lowering.symbols.numbers | {
            symbol: tk.te.placeholder((size, 0), "bool", symbol.name)
            for symbol, size in lowering.symbols.sizes.items()
            if not any(same(size, other) for other in sizes)
        }
        sources = [self._source_of(symbol)[0] for symbol in carried]
        self._want([*leaves, *sources])
        if any(self._levels[node] >= level and self._is_computed(node) for node in sources):
            raise refuse(f"the sizes {list(carried)} are not known in time")
        return Stage(leaves, nodes, outputs, lowering, results, carried)

    def _source_of(self, symbol: Any) -> tuple[Node, int | None]:
        """A number that is the symbol, or a tensor and the axis that has it as its size."""
        for node in self._nodes:
            if is_number(node) and expression_of(record_of(node)) == symbol:
                return node, None
            for axis, size in enumerate(getattr(record_of(node), "shape", ())):
                if expression_of(size) == symbol:
                    return node, axis
        raise refuse(f"no value in the graph is {symbol}")
