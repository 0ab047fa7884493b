"""`tk.compile(module, example_inputs)`."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tensorkiln import _core, _errors
from tensorkiln._torch import sizes, translation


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
    named = sizes.check_shapes(shapes or {}, examples)
    with translation.failing_as("compile: PyTorch cannot export the module"):
        exported = sizes.export(module, call.args, call.kwargs, named, examples)
    random = translation.find_random(exported.graph_module)
    if random is not None and any(part.training for part in module.modules()):
        raise _errors.ValueError(
            f"compile: the module is in training mode, where '{random.name}' is random; call .eval()"
        )
    _drop_constant_results(exported)
    translated = translation.translate(exported)
    _check_writes(translated.exported_program.graph_signature)
    ranges = sizes.valid_ranges(exported, named, examples, dims or {})

    with (
        translation.failing_as("compile: PyTorch cannot run the example inputs"),
        torch.no_grad(),
        torch.random.fork_rng(devices=[], enabled=random is not None),
    ):
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (call.args, call.kwargs))
        expected = _named_results(exported.module(check_guards=False)(*args, **kwargs), exported, examples)
    graph = translation.to_graph(translated, list(examples), list(expected))
    for name, shape in named.items():
        graph.set_input_desc(name, shape, _core.from_dlpack(examples[name].cpu()).dtype)
    program = _core._compile_graph(graph, dims=ranges, **options)

    if random is None and sizes.contain(ranges, named, examples):
        results = program.run({name: tensor.cpu() for name, tensor in examples.items()})
        for name in results.keys() & expected.keys():
            result = torch.from_dlpack(results[name].to("cpu"))
            if difference := translation.find_difference(result, expected[name]):
                raise _errors.RuntimeError(f"compile: on the example inputs, output {name!r} {difference}")
    return program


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
    return {name: _port(name, leaf) for name, leaf in leaves if torch.is_tensor(leaf)}


def _named_results(result: Any, exported: Any, taken: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the graph computes, which leaves out None and other constants."""
    named = {}
    computed = exported.graph.output_node().args[0]
    for (name, leaf), node in zip(_named_leaves(result), computed, strict=True):
        if isinstance(node, torch.fx.Node):
            while not name or name[0].isdigit() or name in taken or name in named:
                name = f"output.{name}" if name else "output"
            named[name] = _port(name, torch.as_tensor(leaf))
    if not named:
        raise _errors.ValueError("compile: the module returns no tensor")
    return named


def _drop_constant_results(exported: Any) -> None:
    """The ONNX exporter skips a result of None, but fails on a number or a string."""
    output = exported.graph.output_node()
    output.args = (tuple(node if isinstance(node, torch.fx.Node) else None for node in output.args[0]),)
    exported.graph_module.recompile()
    for result in exported.graph_signature.output_specs:
        if isinstance(result.arg, torch.export.graph_signature.ConstantArgument):
            result.arg.value = None


def _port(name: str, tensor: Any) -> Any:
    if tensor.is_complex():
        raise _errors.NotImplementedError(f"compile: {name!r} is complex; pass it through torch.view_as_real")
    return tensor


def _check_writes(signature: Any) -> None:
    if state := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        raise _errors.ValueError(
            f"compile: the module changes its own '{state[0]}', and a program has no state; call .eval(), "
            'or use torch.compile(module, backend="tensorkiln")'
        )
    if written := list(signature.user_inputs_to_mutate.values()):
        raise _errors.ValueError(
            f"compile: the module writes to its input '{written[0]}', and a program does not; have it "
            'work on a clone, or use torch.compile(module, backend="tensorkiln")'
        )
