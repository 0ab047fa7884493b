"""From a program that PyTorch has exported to a `tk.Graph`."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tensorkiln import _core, _errors

try:
    from onnxscript import ir

    from tensorkiln._torch.corrections import REFUSED, REWRITES, TRANSLATIONS
except ImportError as error:
    raise _errors.ImportError(
        "compiling PyTorch's modules needs onnxscript: pip install onnxscript"
    ) from error


@contextlib.contextmanager
def failing_as(context: str) -> Iterator[None]:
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


def translate(exported: Any) -> Any:
    """Gives a `torch.onnx.ONNXProgram`."""
    for node in operators(exported.graph_module):
        if node.target in REFUSED:
            raise _errors.NotImplementedError(f"{node.target} has no exact translation to ONNX")
        # The exporter takes the strides to be those of a row-major array.
        if node.target is torch.ops.aten.as_strided.default and not _is_row_major(node.args[0].meta["val"]):
            raise _errors.NotImplementedError(f"'{node.name}' depends on how a view is laid out in memory")
    # Its optimiser is not exact: it drops the addition in `x + 1e-9`, for one.
    with failing_as("PyTorch cannot translate it to ONNX"), torch.no_grad():
        if any(node.target in REWRITES for node in operators(exported.graph_module)):
            exported = exported.run_decompositions(REWRITES)
        translated = torch.onnx.export(
            exported,
            dynamo=True,
            opset_version=18,
            optimize=False,
            verbose=False,
            custom_translation_table=TRANSLATIONS,
        )
    _refuse_rounding(translated.exported_program.graph_module)
    return translated


def to_graph(translated: Any, inputs: Sequence[str], outputs: Sequence[str]) -> _core.Graph:
    """Consumes the result of `translate`, and gives its ports those names."""
    graph = translated.model.graph
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    # A value may be returned twice, or be an input, and a port has one name.
    for index, (value, name) in enumerate(zip(list(graph.outputs), outputs, strict=True)):
        copy = ir.node("Identity", [value], outputs=[ir.Value(name=name, type=value.type, shape=value.shape)])
        graph.append(copy)
        graph.outputs[index] = copy.outputs[0]
    ir.passes.common.NameFixPass()(translated.model)

    weights = {}
    for name in list(graph.initializers):
        value = graph.initializers.pop(name)
        weights[name], value.const_value = value.const_value.raw, None
        graph.inputs.append(value)
    result = _core.Graph.from_onnx(ir.to_proto(translated.model))
    make_constant(result, weights)
    return result


def make_constant(graph: _core.Graph, weights: Mapping[str, Any]) -> None:
    """Replaces some of the inputs by copies of those tensors."""
    for name, weight in weights.items():
        graph.replace_uses(name, graph.add_constant(f"{name}:value", as_array(weight.cpu())))
        graph.remove(name)


def as_array(tensor: Any) -> Any:
    """A view that DLPack can carry. The exporter has a complex number as a last axis of two."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def operators(module: Any) -> Iterator[Any]:
    """The calls in an FX graph, and in its branches and loops."""
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            yield from (node for node in part.graph.nodes if node.op == "call_function")


def find_random(module: Any) -> Any:
    """An operator that draws random numbers, or None."""
    for node in operators(module):
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            given = node.normalized_arguments(module, normalize_to_only_use_kwargs=True)
            switches = ["train", "training", "dropout_p", "dropout"] + ["p"] * ("dropout" in str(node.target))
            if given is None or all(given.kwargs.get(switch) not in (False, 0) for switch in switches):
                return node
    return None


def find_difference(result: Any, expected: Any) -> str | None:
    """How a result differs from PyTorch's, if by more than rounding explains."""
    result, expected = result.cpu(), as_array(expected).cpu()
    if (result.dtype, result.shape) != (expected.dtype, expected.shape):
        return (
            f"is {result.dtype}{list(result.shape)}, and PyTorch's is {expected.dtype}{list(expected.shape)}"
        )
    if not expected.is_floating_point():
        return None if torch.equal(result, expected) else "has other elements than PyTorch's"
    tolerance = 1e-3 if expected.itemsize >= 4 else 1e-1
    result, expected = result.double(), expected.double()
    scale = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    wrong = ~torch.isclose(result, expected, rtol=0, atol=tolerance * max(scale, 1e-2), equal_nan=True)
    return f"differs from PyTorch's by {(result - expected)[wrong].abs().max():.3g}" if wrong.any() else None


def _refuse_rounding(module: Any) -> None:
    """The exporter holds an operator's parameters, such as an epsilon, as float32."""
    for node in operators(module):
        results = pytree.tree_leaves(node.meta.get("val"))
        if node.target not in TRANSLATIONS and any(
            getattr(x, "dtype", None) == torch.float64 for x in results
        ):
            for value in pytree.tree_leaves((node.args, node.kwargs)):
                if (
                    isinstance(value, float)
                    and abs(torch.tensor(value, dtype=torch.float32).item() - value) > 0
                ):
                    raise _errors.NotImplementedError(
                        f"{node.target} on float64 would have its {value} rounded to float32"
                    )


def _is_row_major(tensor: Any) -> bool:
    return bool(tensor.is_contiguous() and tensor.storage_offset() == 0)
