"""`tk.compile(module, example_inputs)`."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tensorkiln import _core, _errors, te
from tensorkiln._torch import ranges
from tensorkiln._torch.aten.formulas import DTYPES, Tensor, at, convert
from tensorkiln._torch.aten.table import TABLE
from tensorkiln._torch.checking import at_full_precision, find_difference
from tensorkiln._torch.lowering import Lowering, describe, lower_all, prepare
from tensorkiln._torch.nodes import record_of
from tensorkiln._torch.symbols import expression_of


def compile_module(
    module: Any,
    example_inputs: Any,
    *,
    shapes: Mapping[str, Sequence[int | str]] | None,
    dims: Mapping[str, int | tuple[int, int]] | None,
    **options: Any,
) -> _core.Program:
    module = getattr(module, "_orig_mod", module)  # What `torch.compile` wraps has the parameters' names.
    call = _bind(module, example_inputs)
    examples = _named_inputs(call)
    named = ranges.check_shapes(shapes or {}, examples)
    with _failing_as("compile: PyTorch cannot export the module"):
        exported = ranges.export(module, call.args, call.kwargs, named, examples)
    random = next((n for n in exported.graph.nodes if getattr(TABLE.get(n.target), "is_random", False)), None)
    if random is not None and any(part.training for part in module.modules()):
        raise _errors.ValueError(
            f"compile: the module is in training mode, where '{random.name}' is random; call .eval()"
        )
    _check_writes(exported.graph_signature)
    prepare(exported.graph_module)
    limits = ranges.valid_ranges(exported, named, examples, dims or {})
    lowering = Lowering(stands_alone=True)
    ports, weights = _bind_inputs(lowering, exported, named, examples)
    if refused := lower_all(lowering, list(exported.graph.nodes)):
        raise _errors.NotImplementedError(
            f"compile: these operators are not supported: {describe(refused)}; "
            'torch.compile(module, backend="tensorkiln") runs them in PyTorch'
        )

    with (
        _failing_as("compile: PyTorch cannot run the example inputs"),
        torch.no_grad(),
        torch.random.fork_rng(devices=[], enabled=random is not None),
    ):
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (call.args, call.kwargs))
        expected = _named_results(exported.module(check_guards=False)(*args, **kwargs), exported, examples)
    computed = [node for node in exported.graph.output_node().args[0] if isinstance(node, torch.fx.Node)]
    outputs = [
        _output(name, lowering.value(node), x)
        for (name, x), node in zip(expected.items(), computed, strict=True)
    ]
    seen = [tuple(example.shape) for example in examples.values()]
    build = partial(_core._compile_lowered, ports, outputs, lowering.symbols.requirements, weights, seen)
    options["dims"] = limits
    program = build(options)

    if lowering.is_determined and ranges.contain(limits, named, examples):
        checked = program if options.get("precision") is None else build(at_full_precision(options))
        results = checked.run({name: tensor.cpu() for name, tensor in examples.items()})
        for name in results.keys() & expected.keys():
            if difference := find_difference(torch.from_dlpack(results[name].to("cpu")), expected[name]):
                raise _errors.RuntimeError(f"compile: on the example inputs, output {name!r} {difference}")
    return program


@contextlib.contextmanager
def _failing_as(context: str) -> Iterator[None]:
    """Turns PyTorch's many exceptions into one of ours, with the first line of the root cause."""
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    except (_errors.Error, MemoryError):
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0]
        raise _errors.NotImplementedError(f"{context}: {summary}") from error


def _bind_inputs(
    lowering: Lowering, exported: Any, shapes: ranges.Shapes, examples: Mapping[str, Any]
) -> tuple[list[Tensor], dict[int, Any]]:
    """Gives the placeholders, and the weight that each of some stands for, by position."""
    nodes = {
        node.name: node
        for node in exported.graph.find_nodes(op="placeholder")
        if torch.is_tensor(record_of(node))
    }
    given = [nodes[name] for name in exported.graph_signature.user_inputs if name in nodes]
    variables: dict[str, Any] = {}
    ports, weights = [], {}
    for (name, example), node in zip(examples.items(), given, strict=True):
        shape = [
            variables.setdefault(n, te.var(n)) if isinstance(n, str) else n
            for n in shapes.get(name, example.shape)
        ]
        for recorded, size in zip(record_of(node).shape, shape, strict=True):
            if expression_of(recorded).is_Symbol:
                lowering.symbols.bind(expression_of(recorded), size)
        ports.append(te.placeholder(shape, _dtype_of(name, example), name))
    state = {**exported.state_dict, **exported.constants}
    for spec in exported.graph_signature.input_specs:
        if spec.target in state and spec.arg.name in nodes and nodes[spec.arg.name].users:
            weight = weights[len(ports)] = state[spec.target].detach().cpu().resolve_conj().resolve_neg()
            ports.append(te.placeholder(list(weight.shape), _dtype_of(spec.target, weight), spec.target))
            given.append(nodes[spec.arg.name])
    for node, port in zip(given, ports, strict=True):
        lowering.bind(node, port)
    return ports, weights


def _dtype_of(name: str, tensor: Any) -> _core.DType:
    if tensor.dtype not in DTYPES or tensor.layout != torch.strided:
        raise _errors.NotImplementedError(
            f"compile: {name!r} is {tensor.dtype} with the layout {tensor.layout}"
        )
    return DTYPES[tensor.dtype]


def _output(name: str, value: Any, example: Any) -> Tensor:
    """A result may be a size."""
    return te.compute(
        getattr(value, "shape", ()), lambda *i: convert(at(value, i), DTYPES[example.dtype]), name
    )


def _bind(module: Any, example_inputs: Any) -> inspect.BoundArguments:
    """The arguments in the order of `forward`'s parameters, each tensor a row-major copy of its own."""
    if example_inputs is None:
        raise _errors.TypeError("compile: a PyTorch module needs example inputs: tk.compile(module, (x,))")

    def copied(value: Any) -> Any:
        if isinstance(value, np.ndarray | _core.Tensor):
            return torch.from_dlpack(_core.tensor(value))
        if isinstance(value, torch.Tensor):
            return value.detach().clone(memory_format=torch.contiguous_format)
        return value

    if isinstance(example_inputs, Mapping):
        args, kwargs = (), dict(example_inputs)
    else:
        args, kwargs = (
            tuple(example_inputs) if type(example_inputs) in (tuple, list) else (example_inputs,),
            {},
        )
    args, kwargs = pytree.tree_map(copied, (args, kwargs))
    try:
        return inspect.signature(module.forward).bind(*args, **kwargs)
    except (TypeError, ValueError) as error:
        message = f"compile: the example inputs do not suit {type(module).__name__}.forward: {error}"
        if isinstance(example_inputs, Mapping | list):
            message += "; if they are one argument, put it in a tuple"
        raise _errors.like(error, message) from None


def _named_leaves(tree: Any) -> list[tuple[str, Any]]:
    """Each leaf, with the keys and indices that lead to it joined by dots."""
    leaves, _ = pytree.tree_flatten_with_path(tree)
    return [(".".join(str(key).strip(".[]'") for key in path), leaf) for path, leaf in leaves]


def _named_inputs(call: inspect.BoundArguments) -> dict[str, Any]:
    # What goes to **kwargs is known by its own keyword.
    arguments = {
        name: value
        for name, value in call.arguments.items()
        if call.signature.parameters[name].kind is not inspect.Parameter.VAR_KEYWORD
    }
    leaves = _named_leaves(arguments | call.kwargs)
    return {name: leaf for name, leaf in leaves if torch.is_tensor(leaf)}


def _named_results(result: Any, exported: Any, taken: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the graph computes, which leaves out None and other constants."""
    named = {}
    computed = exported.graph.output_node().args[0]
    for (name, leaf), node in zip(_named_leaves(result), computed, strict=True):
        if isinstance(node, torch.fx.Node):
            while not name or name[0].isdigit() or name in taken or name in named:
                name = f"output.{name}" if name else "output"
            named[name] = torch.as_tensor(leaf)
    if not named:
        raise _errors.ValueError("compile: the module returns no tensor")
    return named


def _check_writes(signature: Any) -> None:
    if state := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        raise _errors.ValueError(
            f"compile: the module changes its own '{state[0]}', and a program has no state; call .eval(), "
            'or use torch.compile(module, backend="tensorkiln")'
        )
    for name in signature.user_inputs_to_mutate.values():
        raise _errors.ValueError(
            f"compile: the module writes to its input '{name}', and a program does not; have it write to a "
            'clone, or use torch.compile(module, backend="tensorkiln")'
        )
