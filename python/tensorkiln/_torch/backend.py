"""`torch.compile(model, backend="tensorkiln")`.

Dynamo finds the graphs and checks what they assume. AOTAutograd makes each one functional, with autocast as
explicit casts, and writes the changed inputs back. A graph that we cannot take is left to PyTorch, with a
warning that says why.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from tensorkiln import _errors
from tensorkiln._torch import translation
from tensorkiln._torch.attention import DECOMPOSITIONS
from tensorkiln._torch.partition import Partition
from tensorkiln._torch.weights import Programs

_OPTIONS = ("threads", "cache", "disable", "frozen")


def compile_graph(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """The entry point. `mode` tunes PyTorch's own compiler, and has no effect."""
    settings = dict(options or {})
    if unknown := settings.keys() - _OPTIONS:
        raise _errors.ValueError(f"unknown options {sorted(unknown)}; there are {', '.join(_OPTIONS)}")

    def for_training(graph: Any, _: object) -> Any:
        _warn("gradients are required; call the model under torch.no_grad()")
        return make_boxed_func(graph)

    def for_inference(graph: Any, _: object) -> Any:
        try:
            return make_boxed_func(_compile(graph, **settings))
        except _errors.Error as error:
            _warn(error)
            return make_boxed_func(graph)

    return aot_autograd(
        fw_compiler=for_training,
        bw_compiler=lambda graph, _: make_boxed_func(graph),
        inference_compiler=for_inference,
        decompositions=DECOMPOSITIONS,
    )(module, example_inputs)


def _compile(module: Any, frozen: bool = False, **options: Any) -> Any:
    if random := translation.find_random(module):
        raise _errors.NotImplementedError(f"'{random.name}' draws from PyTorch's random generator")
    partition = Partition(module)
    if not partition.outputs:
        return module
    for node in module.graph.nodes:
        if torch.is_tensor(value := node.meta.get("val")) and not (
            value.is_cpu and value.layout == torch.strided
        ):
            raise _errors.NotImplementedError(f"'{node.name}' is not a dense tensor on the CPU")

    with translation.failing_as("PyTorch cannot export it"):
        exported = partition.export()
    reference = exported.graph_module
    inputs = [node.name for node in partition.inputs]
    outputs = [f"output.{index}" for index in range(len(partition.outputs))]
    graph = translation.to_graph(translation.translate(exported), inputs, outputs)
    weights = _weights(module, partition.inputs)
    runner = _Runner(Programs(graph, frozen, options), inputs, weights, reference)
    pairs = [index for index, node in enumerate(partition.outputs) if node.meta["val"].is_complex()]
    return partition.around(runner.as_function(pairs))


def _weights(module: Any, inputs: Sequence[Any]) -> list[str]:
    """The parameters, buffers and literals that are worth packing."""
    facts = torch._guards.TracingContext.get().fw_metadata
    arguments = module.graph.find_nodes(op="placeholder")
    lasting = {
        arguments[index] for index in {*facts.static_input_indices} - {*facts.mutated_inp_runtime_indices}
    }
    return [
        node.name
        for node in inputs
        if (node in lasting or node.op == "get_attr")
        and torch.is_tensor(node.meta["val"])
        and all(isinstance(size, int) for size in node.meta["val"].shape)
        # A call reads a few rows of an embedding table, which is as fast in place.
        and any(user.target is not torch.ops.aten.embedding.default for user in node.users)
    ]


class _Runner:
    """Runs the program's part of a graph. The first call checks its results against PyTorch's."""

    def __init__(
        self, programs: Programs, inputs: Sequence[str], weights: Sequence[str], reference: Any
    ) -> None:
        self._programs, self._inputs, self._weights, self._reference = programs, inputs, weights, reference
        self._call: Callable[..., Sequence[Any]] = self._check
        self._complex: Sequence[int] = ()

    def as_function(self, complex_outputs: Sequence[int]) -> Callable[..., Sequence[Any]]:
        self._complex = complex_outputs

        def run_tensorkiln(*args: Any) -> Sequence[Any]:
            return self._call(*args)

        return run_tensorkiln

    def _check(self, *args: Any) -> Sequence[Any]:
        expected: Sequence[Any] = self._reference(*args)
        try:
            results = self._run(*args)
            for result, wanted in zip(results, expected, strict=True):
                if difference := translation.find_difference(translation.as_array(result), wanted):
                    raise _errors.RuntimeError(f"a result {difference}")
        except _errors.Error as error:
            _warn(error)
            self._call = self._reference
            return expected
        self._call = self._run
        return results

    def _run(self, *args: Any) -> Sequence[Any]:
        given = dict(zip(self._inputs, args, strict=True))
        program = self._programs.find({name: given[name] for name in self._weights})
        feed = {
            name: translation.as_array(value)
            if torch.is_tensor(value := given[name])
            else np.array(value, ndmin=len(port.shape))
            for name, port in program.inputs.items()
        }
        results = [torch.from_dlpack(result) for result in program.run(feed).values()]
        for index in self._complex:
            results[index] = torch.view_as_complex(results[index])
        return results


def _warn(reason: object) -> None:
    warnings.warn(f"tensorkiln leaves a graph to PyTorch: {reason}", stacklevel=2)
