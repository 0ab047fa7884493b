"""`torch.compile(model, backend="tensorkiln")`.

Dynamo finds the graphs and checks what they assume. AOTAutograd makes each one functional, with autocast as
explicit casts, and writes the changed inputs back. What we cannot take is left to PyTorch, with a warning
that says why.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from tensorkiln import _errors, te
from tensorkiln._torch.aten.decompositions import decompositions
from tensorkiln._torch.aten.whole import KeepWhole
from tensorkiln._torch.checking import at_full_precision, find_difference
from tensorkiln._torch.lowering import describe
from tensorkiln._torch.nodes import Node, is_view, name_of, record_of
from tensorkiln._torch.partition import Partition, Stage
from tensorkiln._torch.weights import Programs

_OPTIONS = ("threads", "cache", "disable", "precision", "frozen")
# On Zen 5, a product of 1, 2 and 4 rows takes 0.45, 0.75 and 2.1 times as long with its weights in place.
_FEW_ROWS = 2

aten = torch.ops.aten


def compile_graph(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """The entry point. `mode` tunes PyTorch's own compiler, and has no effect."""
    settings = dict(options or {})
    _check_options(settings)
    direct = None

    def for_training(graph: Any, _: object) -> Any:
        _warn("a graph to PyTorch: gradients are required; call the model under torch.no_grad()")
        return make_boxed_func(graph)

    def for_inference(graph: Any, _: object) -> Any:
        nonlocal direct
        facts = torch._guards.TracingContext.get().fw_metadata
        arguments = graph.graph.find_nodes(op="placeholder")
        lasting = {*facts.static_input_indices} - {*facts.mutated_inp_runtime_indices}
        function, is_whole = compile_functional(graph, {arguments[index] for index in lasting}, **settings)
        if is_whole and _needs_no_wrapper(facts, example_inputs, arguments):
            direct = function
        return make_boxed_func(function)

    _keep_operators_whole(module)
    wrapped = aot_autograd(
        fw_compiler=for_training,
        bw_compiler=lambda graph, _: make_boxed_func(graph),
        inference_compiler=for_inference,
        decompositions=decompositions(composites=False),
    )(module, example_inputs)
    return direct or wrapped


def _check_options(settings: Mapping[str, Any]) -> None:
    if "calibration" in settings:
        raise _errors.ValueError(
            "torch.compile cannot take calibration, since its graphs are parts of a model, with inputs of "
            'their own; use tk.compile(module, example_inputs, precision="int8", calibration=...)'
        )
    if unknown := settings.keys() - _OPTIONS:
        raise _errors.ValueError(f"unknown options {sorted(unknown)}; there are {', '.join(_OPTIONS)}")
    if (precision := settings.get("precision")) is not None:
        # Asked now, the compiler refuses an unknown one. Later, its error would leave the graph to PyTorch.
        x = te.placeholder((1,), name="x")
        te.build(x, te.compute((1,), lambda i: x[i]), precision=precision, cache=False)


def compile_functional(
    module: Any, lasting: set[Node], frozen: bool = False, **options: Any
) -> tuple[Callable[..., Any], bool]:
    """For a functional ATen graph, whose `lasting` arguments are parameters and buffers.

    Also says whether every operator was lowered.
    """
    # A weight that is read in place cannot be quantised.
    packs_products = frozen or options.get("precision") is not None
    try:
        partition = Partition(module)
        whole = partition.around(
            lambda stage: _runner(stage, _weights(stage, lasting, packs_products), frozen, options)
        )
    except _errors.Error as error:
        _warn(f"a graph to PyTorch: {error}")
        return module.forward, False
    if costly := {node: reason for node, reason in partition.refused.items() if not _is_free(node)}:
        _warn(f"these operators to PyTorch, and compiles the rest: {describe(costly)}")
    return whole.forward, not partition.refused


def _is_free(node: Node) -> bool:
    """A view or a check computes nothing."""
    return is_view(node) or name_of(node) == "aten._linalg_check_errors"


def _keep_operators_whole(module: Any) -> None:
    def keeping_whole(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with KeepWhole():
                return function(*args, **kwargs)

        return call

    for part in module.modules():
        nodes = part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ()
        if calls := [n for n in nodes if n.op == "call_function" and KeepWhole.concerns(n.target)]:
            for node in calls:
                node.target = keeping_whole(node.target)
            part.recompile()


def _needs_no_wrapper(facts: Any, given: Sequence[Any], arguments: Sequence[Node]) -> bool:
    """Whether AOTAutograd's wrapper would only pass the call on. It costs more than a small program."""
    return (
        len(given) == len(arguments)
        and all(type(x) in (torch.Tensor, torch.nn.Parameter, torch.SymInt, int) for x in given)
        and not any(x.mutates_data or x.mutates_metadata for x in facts.input_info)
        and all(x.output_type.name in ("non_alias", "unsafe_view_alias") for x in facts.output_info)
        and not facts.tokens
        and facts.grad_enabled_mutation is None
    )


def _weights(stage: Stage, lasting: set[Node], packs_products: bool) -> list[Node]:
    """The parameters, buffers and literals that are worth packing."""
    return [
        node
        for node in stage.lowering.inputs
        if (node in lasting or node.op == "get_attr")
        and all(isinstance(size, int) for size in record_of(node).shape)
        and not (record_of(node).is_conj() or record_of(node).is_neg())
        and not _is_better_in_place(node, packs_products)
    ]


def _is_better_in_place(weight: Node, packs_products: bool) -> bool:
    """Whether packing would gain less than the checksum costs."""

    def reads_once(user: Node) -> bool:
        if is_view(user):
            return _is_better_in_place(user, packs_products)
        if user.target in (aten.mm.default, aten.addmm.default) and not packs_products:
            rows = record_of(user).shape[0]
            return isinstance(rows, int) and rows <= _FEW_ROWS
        return user.target is aten.embedding.default

    return all(map(reads_once, weight.users))


def _runner(stage: Stage, weights: Sequence[Node], frozen: bool, options: Mapping[str, Any]) -> Any:
    """Runs a stage. The first call checks its results against PyTorch's."""
    programs = Programs(stage, weights, frozen, options)
    run: Callable[[tuple[Any, ...]], Sequence[Any]]

    def first(args: tuple[Any, ...]) -> Sequence[Any]:
        nonlocal run
        expected = stage.run_in_pytorch(args)
        try:
            results = checked = programs.run(args)
            if options.get("precision") is not None and stage.lowering.is_determined:
                checked = Programs(stage, (), frozen, at_full_precision(options)).run(args)
            for result, wanted in zip(checked, expected, strict=True) if stage.lowering.is_determined else ():
                if difference := find_difference(result, wanted):
                    raise _errors.RuntimeError(f"a result {difference}")
        except _errors.Error as error:
            _warn(f"a graph to PyTorch: {error}")
            run = stage.run_in_pytorch
            return expected
        run = programs.run
        return results

    run = first

    def run_tensorkiln(*args: Any) -> Sequence[Any]:
        try:
            return run(args)
        except _errors.Error as error:
            reason = str(error)
        # For a bad index or divisor, this raises PyTorch's own exception.
        results = stage.run_in_pytorch(args)
        _warn(f"a call to PyTorch: {reason}")
        return results

    return run_tensorkiln


def _warn(what: str) -> None:
    warnings.warn(f"tensorkiln leaves {what}", stacklevel=2)
