"""Divides a functional ATen graph between a program and PyTorch.

The program computes tensors. PyTorch takes the views of them that the graph returns, so that results share
memory and have strides as they do without compiling, and it does the arithmetic on sizes and the assertions.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as signature
from torch.utils import _pytree as pytree

from tensorkiln import _errors

_ASSERTIONS = (torch.ops.aten._assert_async, torch.ops.aten._assert_scalar)


class Partition:
    """`inputs` and `outputs` are the nodes at the edges of the program's part."""

    def __init__(self, module: Any) -> None:
        self._module = module
        nodes = list(module.graph.nodes)
        for node in nodes:
            if isinstance(node.target, torch._ops.HigherOrderOperator):
                raise _errors.NotImplementedError(f"{node.target} is not supported")
        ends = [
            n for n in nodes if n.op == "output" or getattr(n.target, "overloadpacket", None) in _ASSERTIONS
        ]
        self._outer = _ancestors(nodes, ends, _is_computed)
        self.outputs = [node for node in self._outer if _is_computed(node)]

        # A size is an argument of its own, but a program gains from knowing whose size it is.
        self._axes = {
            size.node.expr: (node, axis)
            for node in module.graph.find_nodes(op="placeholder")
            for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
            if isinstance(size, torch.SymInt)
        }
        self._inner = _ancestors(nodes, self.outputs, _is_argument)
        arguments = (self._axis_of(node) or (node,) for node in self._inner if _is_argument(node))
        self.inputs = list(dict.fromkeys(argument[0] for argument in arguments))

    def export(self) -> Any:
        """The program's part. Each result has its axes in the order that they are to have in memory."""
        graph, copies = torch.fx.Graph(), {}
        for node in self.inputs:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta["val"] = node.meta["val"]
        for node in self._inner:
            if source := self._axis_of(node):
                copies[node] = graph.call_function(
                    torch.ops.aten.sym_size.int, (copies[source[0]], source[1])
                )
                copies[node].meta["val"] = node.meta["val"]
            elif node not in copies:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        results = []
        for node in self.outputs:
            result, order = copies[node], _memory_order(node)
            if order != sorted(order):
                result = graph.call_function(torch.ops.aten.permute.default, (result, order))
                result.meta["val"] = node.meta["val"].permute(order)
            results.append(result)
        graph.output(tuple(results))
        return _as_exported(graph, [copies[node] for node in self.inputs], results)

    def around(self, run: Callable[..., Sequence[Any]]) -> Any:
        """The whole graph, with `run` in place of the program's part."""
        graph, copies = torch.fx.Graph(), {}
        for node in filter(_is_argument, self._module.graph.nodes):
            copies[node] = graph.node_copy(node)
        results = graph.call_function(run, tuple(copies[node] for node in self.inputs))
        for index, node in enumerate(self.outputs):
            copies[node], order = graph.call_function(operator.getitem, (results, index)), _memory_order(node)
            if order != sorted(order):
                copies[node] = graph.call_method(
                    "permute", (copies[node], [*map(order.index, sorted(order))])
                )
        for node in self._outer:
            if node not in copies:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        return torch.fx.GraphModule(self._module, graph)

    def _axis_of(self, node: Any) -> tuple[Any, int] | None:
        value = node.meta.get("val")
        return (
            self._axes.get(value.node.expr)
            if _is_argument(node) and isinstance(value, torch.SymInt)
            else None
        )


def _is_argument(node: Any) -> bool:
    return node.op in ("placeholder", "get_attr")


def _is_computed(node: Any) -> bool:
    """Whether it is a tensor with memory of its own."""
    if node.op != "call_function" or not torch.is_tensor(node.meta.get("val")):
        return False
    producer = node.args[0] if node.target is operator.getitem else node
    return not getattr(producer.target, "is_view", False)


def _ancestors(nodes: Sequence[Any], ends: Sequence[Any], is_start: Callable[[Any], bool]) -> list[Any]:
    needed = set(ends)
    for node in reversed(nodes):
        if node in needed and not is_start(node):
            needed.update(node.all_input_nodes)
    return [node for node in nodes if node in needed]


def _memory_order(node: Any) -> list[int]:
    tensor = node.meta["val"]
    strides = [stride if isinstance(stride, int) else stride.node.hint for stride in tensor.stride()]
    axes = list(range(tensor.ndim))
    return axes if None in strides else sorted(axes, key=lambda axis: -strides[axis])


def _as_exported(graph: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """Unlike `torch.export`, this keeps the symbols, so `torch.compile` checks what the exporter assumes."""

    def argument(node: Any) -> Any:
        kind = signature.TensorArgument if torch.is_tensor(node.meta["val"]) else signature.SymIntArgument
        return kind(node.name)

    ports = signature.ExportGraphSignature(
        [signature.InputSpec(signature.InputKind.USER_INPUT, argument(node), None) for node in inputs],
        [signature.OutputSpec(signature.OutputKind.USER_OUTPUT, argument(node), None) for node in outputs],
    )
    call = ModuleCallSignature(
        [], [], pytree.tree_structure((tuple(inputs), {})), pytree.tree_structure(tuple(outputs))
    )
    return ExportedProgram(torch.nn.Module(), graph, ports, {}, {}, [ModuleCallEntry("", call)], constants={})
