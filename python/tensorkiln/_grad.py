"""`tk.grad` and `tk.torch_op`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorkiln import _errors, _te
from tensorkiln._creation import asarray
from tensorkiln._jit import Jitted
from tensorkiln._jit._trees import Flat, rebuild


def _positions(argnums: int | Sequence[int], count: int) -> list[int]:
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-count <= number < count for number in numbers):
        raise _errors.TypeError(f"grad: argnums is {argnums}, but the call has {count} positional arguments")
    return [number % count for number in numbers]


def _as_input(value: Any) -> Any:
    if isinstance(value, int | np.integer | np.bool_):
        raise _errors.TypeError(f"grad: {value!r} is of type {type(value).__name__}, and has no floats")
    return asarray(value) if isinstance(value, complex | np.generic) else value


def _with_arrays(value: Any) -> Any:
    """A number that is differentiated by must be an input, and not a constant."""
    given = Flat(value)
    tensors, floats = iter(given.tensors), iter(given.floats)
    return rebuild(
        given.tree,
        lambda leaf, _: next(tensors) if leaf.is_tensor else asarray(next(floats)),
        convert=_as_input,
    )


class _Gradient(Jitted):
    def __init__(self, function: Callable[..., Any], argnums: int | Sequence[int]) -> None:
        self._differentiated, self._argnums = function, argnums

        def gradient(*args: Any, **kwargs: Any) -> Any:
            return self._trace_gradient(list(args), kwargs)

        functools.update_wrapper(gradient, function, updated=())
        super().__init__(gradient, function._options if isinstance(function, Jitted) else {})

    def __reduce__(self) -> tuple[Any, ...]:
        return _Gradient, (self._differentiated, self._argnums)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        chosen = _positions(self._argnums, len(args))
        return super().__call__(
            *(_with_arrays(x) if i in chosen else x for i, x in enumerate(args)), **kwargs
        )

    def _trace_gradient(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        chosen, inputs = _positions(self._argnums, len(args)), {}
        for position in dict.fromkeys(chosen):
            given = Flat(args[position])
            if not given.tensors:
                kind = type(args[position]).__name__
                raise _errors.TypeError(f"grad: argument {position} is of type {kind}, and has no floats")
            # So that the same tensor, as another argument or in a closure, counts as a constant.
            copies = list(map(_te.variable, given.tensors))
            inputs[position] = given, copies
            args[position] = _filled(given, copies)

        result = self._differentiated(*args, **kwargs)
        if not hasattr(result, "dtype") and not isinstance(result, float):
            raise _errors.TypeError(
                f"grad: the function must return one number, not a {type(result).__name__}"
            )
        if getattr(result, "ndim", 0) != 0 or "complex" in str(getattr(result, "dtype", "")):
            raise _errors.TypeError(f"grad: the function must return one real number, but gives {result!r}")
        output = _te.const(result) if isinstance(result, float) else result
        found = iter(_te.gradient(output, [x for _, copies in inputs.values() for x in copies], None))
        by_position = {
            i: _filled(given, [next(found) for _ in copies]) for i, (given, copies) in inputs.items()
        }
        results = tuple(by_position[position] for position in chosen)
        return results[0] if isinstance(self._argnums, int) else results


def _filled(like: Flat, tensors: list[Any]) -> Any:
    remaining = iter(tensors)
    return rebuild(like.tree, lambda leaf, _: next(remaining))


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Jitted:
    """The gradient of a function that returns one number, by the argument at `argnums`, as in JAX.

    The result is jitted. An argument may be tuples, lists and dicts of arrays, and its gradient then has that
    form. A tuple of `argnums` gives a tuple.
    """
    if not callable(function):
        raise _errors.TypeError(f"grad: expected a function, got {type(function).__name__}")
    numbers = argnums if isinstance(argnums, tuple | list) else [argnums]
    if not numbers or not all(isinstance(number, int) for number in numbers):
        raise _errors.TypeError(f"grad: argnums is {argnums!r}, expected an int or a tuple of them")
    return _Gradient(function, argnums)


def torch_op(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that `tk.jit` can trace, as one of PyTorch's tensors, with autograd.

    It is compiled for each combination of its tensors' dtypes and shapes and its other arguments' values.
    """
    from tensorkiln._torch.operator import make_operator

    if not callable(function):
        raise _errors.TypeError(f"torch_op: expected a function, got {type(function).__name__}")
    return make_operator(function, function._options if isinstance(function, Jitted) else {})
