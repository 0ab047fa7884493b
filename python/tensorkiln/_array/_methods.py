"""The methods that tk.Tensor and te.Tensor share, and how both meet NumPy. Operators are bound in C++."""

import math
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from tensorkiln import _core, _errors, _te
from tensorkiln._array import _elementwise, _manipulation, _rearranging, _reductions, _sorting
from tensorkiln._array._types import Result

# The revisions of the array API standard. Each keeps the calls of those before it.
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

# The functions that are methods of NumPy's arrays.
_METHODS = {
    _elementwise: "clip conj round",
    _manipulation: "astype squeeze swapaxes take",
    _rearranging: "repeat",
    _sorting: "argsort nonzero searchsorted",
    _reductions: "all any argmax argmin cumsum max mean min prod std sum var",
}

# The ufuncs behind NumPy's binary operators, and our names for them.
_OPERATORS: dict[np.ufunc, str] = {
    np.power: "pow",
    np.left_shift: "bitwise_left_shift",
    np.right_shift: "bitwise_right_shift",
    **{
        getattr(np, name): name
        for name in (
            *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "matmul"),
            *("bitwise_and", "bitwise_or", "bitwise_xor"),
            *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
        )
    },
}


def _one_or_many(arguments: tuple[Any, ...]) -> Any:
    """`f(2, 3)` or `f((2, 3))`."""
    return arguments[0] if len(arguments) == 1 else arguments


def transpose(self: object, *axes: Any) -> Result:
    """`tk.permute_dims`."""
    return _manipulation.permute_dims(self, _one_or_many(axes) if axes else None)


def reshape(self: object, *shape: Any) -> Result:
    """`tk.reshape`."""
    return _manipulation.reshape(self, _one_or_many(shape))


def flatten(self: object) -> Result:
    """A copy with one axis."""
    return _manipulation.reshape(self, -1).clone()


def _array_namespace(self: object, /, *, api_version: str | None = None) -> ModuleType:
    """`tensorkiln`, which has the functions of the array API standard."""
    if api_version is not None and api_version not in API_VERSIONS:
        raise _errors.ValueError(f"api_version is {api_version!r}, expected one of {API_VERSIONS}")
    return sys.modules["tensorkiln"]


def to_device(self: Any, device: object, /, *, stream: None = None) -> Result:
    """`to`, for a device alone."""
    if stream is not None:
        raise _errors.ValueError(f"to_device: stream is {stream!r}, but a device has only its default stream")
    return self.to(device=device)


# With NumPy


def _as_arrays(value: Any) -> Any:
    if isinstance(value, _core.Tensor):
        return value.numpy()
    return type(value)(map(_as_arrays, value)) if type(value) in (list, tuple) else value


def _in_numpy(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*_as_arrays(args), **{name: _as_arrays(value) for name, value in kwargs.items()})


def _array_function(self: object, function: Any, types: object, args: Any, kwargs: Any) -> Any:
    """NumPy's functions see arrays. They would otherwise call our methods, with arguments of their own."""
    return _in_numpy(getattr(function, "_implementation", function), args, kwargs)


def _array_ufunc(self: object, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """`array + tensor` is ours, like `tensor + array`. `array += tensor` and `np.exp(tensor)` are NumPy's."""
    if method == "__call__" and not kwargs and ufunc in _OPERATORS:
        return _core._call(_OPERATORS[ufunc], *inputs)
    if any(isinstance(operand, _te.Tensor) for operand in inputs):
        _refusal(f"given to numpy.{ufunc.__name__} or written into an array", "use tk's functions")(self)
    return _in_numpy(getattr(ufunc, method), inputs, kwargs)


# Traced tensors


def _refusal(what: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(self: Any, *args: object, **kwargs: object) -> NoReturn:
        name = f"'{self.name}'" if isinstance(self, _te.Tensor) else "an operand"
        raise _errors.TypeError(
            f"{name} is traced and has no value until a program runs, so it cannot be {what}; {advice}"
        )

    return refuse


def _length(self: _te.Tensor) -> int:
    if not self.shape or not isinstance(self.shape[0], int):
        raise _errors.TypeError(f"'{self.name}' has the shape {self.shape}, and so no known length")
    return self.shape[0]


def _rows(self: _te.Tensor) -> Iterator[Result]:
    _length(self)
    return iter(_manipulation.unstack(self))


def _desc(self: _te.Tensor) -> _core.TensorDesc:
    shape = [size if isinstance(size, int) else str(size) for size in self.shape]
    return _core.TensorDesc(shape, self.dtype, name=self.name)


def _itself(self: _te.Tensor) -> _te.Tensor:
    return self


def install() -> None:
    shared: dict[str, object] = {
        "transpose": transpose,
        "flatten": flatten,
        "to_device": to_device,
        "__array_namespace__": _array_namespace,
        "mT": property(_manipulation.matrix_transpose),
        "real": property(_elementwise.real),
        "imag": property(_elementwise.imag),
        "__array_ufunc__": _array_ufunc,
        **{name: getattr(module, name) for module, names in _METHODS.items() for name in names.split()},
    }
    advice = "return it from the function, or compute with tk's functions"
    as_number, as_array = _refusal("a Python number", advice), _refusal("a NumPy array", advice)
    traced: dict[str, object] = {
        "reshape": reshape,
        "permute": transpose,
        "T": property(_manipulation.permute_dims),
        "size": property(lambda self: math.prod(self.shape)),
        "device": property(lambda self: _core.Device("cpu")),
        "desc": property(_desc),
        "to_format": _refusal("given a format", "call to_format on the function's arguments or results"),
        "clone": _itself,
        "contiguous": _itself,
        "__len__": _length,
        "__iter__": _rows,
        "__setitem__": _refusal("assigned to", "build the new tensor with tk.where or tk.concat"),
        **dict.fromkeys(("item", "tolist", "__float__", "__int__", "__complex__"), as_number),
        **dict.fromkeys(("numpy", "__array__"), as_array),
    }
    for kind, own in ((_core.Tensor, {"__array_function__": _array_function}), (_te.Tensor, traced)):
        for name, member in (shared | own).items():
            setattr(kind, name, member)
