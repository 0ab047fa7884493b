"""Tensors that stay where they are from one run to the next."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from tensorkiln import _core, _errors
from tensorkiln.ort._metadata import type_name

_STRING_CODE = 8


def as_numpy(value: Any) -> Any:
    """A program's result, with an array for each tensor."""
    if type(value) is _core.Tensor:
        return value.to("cpu").numpy()
    if type(value) is list and value and type(value[0]) is not dict:
        return list(map(as_numpy, value))
    return value


def _dtype_of(element_type: Any) -> _core.DType:
    """From a NumPy type, or a value of ONNX's TensorProto.DataType."""
    if isinstance(element_type, int):
        return _core._dtype_from_onnx(element_type)
    return _core.empty(0, element_type).dtype


class OrtValue:
    """Holds a `tk.Tensor`, an array of strings or a list. On the CPU it shares the memory of its array."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @property
    def _tensor(self) -> _core.Tensor:
        if not isinstance(self._value, _core.Tensor):
            raise _errors.TypeError(f"this OrtValue is a {self.data_type()}, not a tensor of numbers")
        return self._value

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: npt.NDArray[Any], /, onnx_element_type: int) -> Self:
        """The array's bits, as elements of that type."""
        dtype = _dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise _errors.ValueError(f"the array's {data.dtype} is not of the size of {dtype}")
        return cls(_core.from_numpy(data.view(dtype.dtype)))

    @classmethod
    def ortvalue_from_numpy(
        cls, array: npt.NDArray[Any], /, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        return cls(_core.from_numpy(array).to(_device(device_type, device_id)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        return cls(_core.empty(shape, _dtype_of(element_type), _device(device_type, device_id)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        # Where a producer gives only a copy, that is read-only, and so cannot take an output.
        tensor = _core._find_tensor(data)
        return cls(_core.from_dlpack(data) if tensor is None else tensor)

    def numpy(self) -> npt.NDArray[Any]:
        return self._value if isinstance(self._value, np.ndarray) else self._tensor.to("cpu").numpy()

    def shape(self) -> list[int]:
        return list((self._value if isinstance(self._value, np.ndarray) else self._tensor).shape)

    def data_type(self) -> str:
        if self.is_tensor():
            return "tensor(string)" if isinstance(self._value, np.ndarray) else type_name(self._value.dtype)
        first = self._value[0] if self._value else _core.empty(0, "float32")
        if isinstance(first, dict):
            return f"seq(map({'string' if isinstance(next(iter(first)), str) else 'int64'},tensor(float)))"
        return f"seq({OrtValue(first).data_type()})"

    def element_type(self) -> int:
        """Its value of ONNX's TensorProto.DataType."""
        return (
            _STRING_CODE if isinstance(self._value, np.ndarray) else _core._onnx_code_of(self._tensor.dtype)
        )

    def device_name(self) -> str:
        return self._value.device.type if isinstance(self._value, _core.Tensor) else "cpu"

    def data_ptr(self) -> int:
        if not self._tensor.is_contiguous():
            raise _errors.ValueError("data_ptr: the elements are not adjacent; make the value from a copy")
        return self._tensor.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._tensor.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return not isinstance(self._value, list)

    def is_tensor_sequence(self) -> bool:
        return self.data_type().startswith("seq(tensor")

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Any) -> None:
        source = data._tensor if isinstance(data, OrtValue) else _core.from_numpy(data)
        if source.dtype != self._tensor.dtype or source.size != self._tensor.size:
            raise _errors.ValueError(f"update_inplace: got {source.desc}, expected {self._tensor.desc}")
        self._tensor[...] = source.reshape(self._tensor.shape)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> npt.NDArray[Any]:
        if copy is False and self.device_name() != "cpu":
            raise _errors.ValueError(f"copy=False, but this value is on {self._tensor.device}")
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        # The caller's memory, or else the device that is to have the result.
        self._outputs: dict[str, OrtValue | str] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: npt.NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _at_address(device_type, element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[name] = _device(device_type, device_id)
        elif element_type is None or shape is None:
            raise _errors.ValueError(
                f"bind_output: the buffer for {name!r} needs an element_type and a shape"
            )
        else:
            self._outputs[name] = _at_address(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def get_outputs_as_ortvaluevector(self) -> list[OrtValue]:
        return self.get_outputs()

    def copy_outputs_to_cpu(self) -> list[Any]:
        values = (result._value for result in self._results)
        return [as_numpy(x.to("cpu", copy=True) if isinstance(x, _core.Tensor) else x) for x in values]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Has no effect, since a run waits for its inputs."""

    def synchronize_outputs(self) -> None:
        for result in self._results:
            if isinstance(result._value, _core.Tensor):
                result._value.synchronize()


def _device(device_type: str, device_id: int) -> str:
    return "cpu" if device_type == "cpu" else f"{device_type}:{device_id}"


def _at_address(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    if device_type != "cpu":
        raise _errors.NotImplementedError(
            f"an address on {device_type!r} cannot be bound; bind OrtValue.from_dlpack(tensor) instead"
        )
    dtype = _dtype_of(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise _errors.ValueError("buffer_ptr is null")
    memory = (ctypes.c_byte * size).from_address(address)
    return OrtValue(_core.from_numpy(np.frombuffer(memoryview(memory), dtype.dtype).reshape(shape)))
