"""`tk.torch_op`: a traced function as an operator of PyTorch's, with its gradient.

Each set of shapes has a forward and a backward `Formula`. An eager call runs their programs. Anything that
traces PyTorch sees the operator `tensorkiln::call`, with a formula's number, which our backend inlines.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tensorkiln import _core, _errors, te
from tensorkiln._torch.aten.formulas import DTYPES, Tensor
from tensorkiln._torch.aten.table import lowers

_CAPACITY = 64
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}

_exchange = _core._Exchange(torch.Tensor)
_numbers = itertools.count()
# Those that a traced graph may call.
_formulas: dict[int, "Formula"] = {}


class Formula:
    def __init__(self, inputs: list[Tensor], outputs: list[Tensor], options: Mapping[str, Any]) -> None:
        self.inputs, self.outputs, self._options = inputs, outputs, options
        self._number, self._positions = next(_numbers), tuple(range(len(inputs)))

    @functools.cached_property
    def _program(self) -> _core.Program:
        return te.build(self.inputs, self.outputs, **self._options)

    def run(self, tensors: Sequence[Any]) -> list[Any]:
        plain = tuple(x.resolve_conj().resolve_neg() if x.is_conj() or x.is_neg() else x for x in tensors)
        return _exchange.run(self._program, plain, self._positions)

    def __call__(self, tensors: Sequence[Any]) -> list[Any]:
        is_traced = torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing()
        if not is_traced and all(type(x) in _PLAIN for x in tensors):
            return self.run(tensors)
        _formulas[self._number] = self
        return list(torch.ops.tensorkiln.call(self._number, list(tensors)))


def _run(formula: int, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    return _formulas[formula].run(inputs)


def _run_on_fakes(formula: int, inputs: list[Any]) -> list[Any]:
    outputs = _formulas[formula].outputs
    if not all(isinstance(size, int) for y in outputs for size in y.shape):
        raise _errors.NotImplementedError("torch_op: a result whose size depends on data cannot be traced")
    return [torch.empty(tuple(map(int, y.shape)), dtype=_TORCH_DTYPES[y.dtype]) for y in outputs]


torch.library.custom_op("tensorkiln::call", _run, mutates_args=()).register_fake(_run_on_fakes)


@lowers("tensorkiln::call")
def _inline(outs: Any, formula: int, inputs: list[Tensor]) -> list[Tensor]:
    return _core._substituted(_formulas[formula].inputs, _formulas[formula].outputs, inputs)


def _like(tensor: Tensor, name: str) -> Tensor:
    sizes = [size if isinstance(size, int) else te.var("size") for size in tensor.shape]
    return te.placeholder(sizes, tensor.dtype, name)


class Layer:
    """The function, for some shapes. `forward` gives its outputs, and then what else `backward` needs."""

    def __init__(
        self,
        function: Callable[..., Any],
        leaves: list[Any],
        spec: Any,
        wanted: Sequence[bool],
        options: Mapping[str, Any],
    ) -> None:
        traced = [_placeholder(x) if torch.is_tensor(x) else x for x in leaves]
        inputs = [x for x, leaf in zip(traced, leaves, strict=True) if torch.is_tensor(leaf)]
        args, kwargs = pytree.tree_unflatten(traced, spec)
        results, self._spec = pytree.tree_flatten(function(*args, **kwargs))
        self._results = [_traced(x) for x in results]
        outputs = [x for x in self._results if isinstance(x, te.Tensor)]
        if not outputs:
            raise _errors.ValueError("torch_op: the function returns no tensor")
        self.count, self.wanted = len(outputs), wanted
        self.floats = [
            i for i, y in enumerate(outputs) if "float" in str(y.dtype) or "complex" in str(y.dtype)
        ]
        self.backward: Formula | None = None
        self.kept: list[int] = []
        """Which of the forward outputs are inputs of `backward`, between the function's own and the heads."""
        self.sources: list[int] = []
        """For each gradient that is wanted, which output of `backward` it is."""
        if any(wanted) and self.floats:
            heads = [_like(outputs[i], "head") for i in self.floats]
            gradients = te.gradient(
                [outputs[i] for i in self.floats], list(itertools.compress(inputs, wanted)), heads
            )
            # The operands of a sum share one gradient, as they do in PyTorch.
            firsts = [next(i for i, other in enumerate(gradients) if other.same_as(g)) for g in gradients]
            self.sources = [sorted(set(firsts)).index(first) for first in firsts]
            gradients = [gradients[i] for i in sorted(set(firsts))]
            saved = _core._worth_saving(gradients, heads)
            outputs += [x for x in saved if not any(map(x.same_as, outputs))]
            self.kept = [next(i for i, y in enumerate(outputs) if y.same_as(x)) for x in saved]
            ports = [*inputs, *(_like(x, "saved") for x in saved), *heads]
            self.backward = Formula(
                ports, _core._substituted([*inputs, *saved, *heads], gradients, ports), options
            )
        self.forward = Formula(inputs, outputs, options)

    def __call__(self, tensors: list[Any]) -> Any:
        outputs = iter(_Differentiable.apply(self, *tensors) if self.backward else self.forward(tensors))
        return pytree.tree_unflatten(
            [next(outputs) if isinstance(x, te.Tensor) else x for x in self._results], self._spec
        )


def _placeholder(x: Any) -> Tensor:
    if x.dtype not in DTYPES or not x.is_cpu or x.layout != torch.strided:
        raise _errors.TypeError(
            f"torch_op: expected a dense CPU tensor, got {x.dtype}, {x.layout} on {x.device}"
        )
    return te.placeholder(tuple(map(int, x.shape)), DTYPES[x.dtype], "x")


def _kind(x: Any) -> tuple[Any, ...]:
    """All that a trace may depend on. As numbers, the two zeros would be equal and a NaN equal to nothing."""
    if torch.is_tensor(x):
        return x.dtype, x.is_cpu, x.layout, *map(int, x.shape)
    return type(x), repr(x) if isinstance(x, float | complex) else x


def _traced(result: Any) -> Any:
    if isinstance(result, te.PrimExpr):
        return te.compute((), lambda: result)
    return te.const(result) if _core._find_tensor(result) is not None else result


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, layer: Layer, *tensors: Any) -> tuple[Any, ...]:
        outputs = layer.forward(tensors)
        context.layer = layer
        context.save_for_backward(*tensors, *(outputs[i] for i in layer.kept))
        return tuple(outputs[: layer.count])

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, *heads: Any) -> tuple[Any, ...]:
        layer = context.layer
        results = layer.backward([*context.saved_tensors, *(heads[i] for i in layer.floats)])
        gradients = (results[i] for i in layer.sources)
        return None, *(next(gradients) if wanted else None for wanted in layer.wanted)


def make_operator(function: Callable[..., Any], options: Mapping[str, Any]) -> Callable[..., Any]:
    layers: dict[Any, Layer] = {}

    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = pytree.tree_flatten((args, kwargs))
        tensors = [x for x in leaves if torch.is_tensor(x)]
        wanted = tuple(x.requires_grad and torch.is_grad_enabled() for x in tensors)
        leaves = [
            int(x) if isinstance(x, torch.SymInt) else float(x) if isinstance(x, torch.SymFloat) else x
            for x in leaves
        ]
        try:
            layer = layers.get(key := (spec, wanted, *map(_kind, leaves)))
        except TypeError as error:
            raise _errors.TypeError(
                f"torch_op: an argument that is not a tensor must be hashable ({error})"
            ) from None
        if layer is None:
            layer = layers[key] = Layer(function, leaves, spec, wanted, options)
            if len(layers) > _CAPACITY:
                layers.pop(next(iter(layers)), None)
        return layer(tensors)

    functools.update_wrapper(call, function, ("__name__", "__doc__"), ())
    del call.__wrapped__  # type: ignore[attr-defined]
    allowed: Callable[..., Any] = torch.compiler.nonstrict_trace(call)
    return allowed
