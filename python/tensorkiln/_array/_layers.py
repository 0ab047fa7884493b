"""Products, the layers of neural networks with PyTorch's signatures, and any operator by name."""

from typing import Any, SupportsIndex, cast

import numpy as np

from tensorkiln import _core, _errors, _te
from tensorkiln._array._types import Axes, Operand, Result
from tensorkiln._core import _call


def matmul(x1: Operand, x2: Operand, /) -> Result:
    """`x1 @ x2`. The axes before the last two broadcast."""
    return _call("matmul", x1, x2)


def tensordot(x1: Operand, x2: Operand, /, axes: SupportsIndex | tuple[Axes, Axes] = 2) -> Result:
    """Sums products over that many last axes of `x1` and first of `x2`, or over the axes listed for each."""
    if not isinstance(axes, tuple | list):
        return _call("tensordot", x1, x2, axes=axes)
    if len(axes) != 2:
        raise _errors.ValueError(f"tensordot: axes is {axes}, expected a count or two lists")
    return _call("tensordot", x1, x2, axes1=axes[0], axes2=axes[1])


def vecdot(x1: Operand, x2: Operand, /, *, axis: SupportsIndex = -1) -> Result:
    """The sum of `conj(x1) * x2` along an axis of each. The other axes broadcast."""
    return _call("vecdot", x1, x2, axis=axis)


def einsum(equation: str, /, *operands: Operand) -> Result:
    """Einstein summation, as in NumPy. The operands are contracted from left to right."""
    return _call("einsum", *operands, equation=equation)


def layer_norm(
    input: Operand,
    normalized_shape: Axes | None = None,
    weight: Operand = None,
    bias: Operand = None,
    eps: float = 1e-5,
    *,
    axis: int | None = None,
) -> Result:
    """Normalises over the last axes, whose sizes are `normalized_shape`, then scales and shifts.

    That shape may be left out, as in `layer_norm(x, weight, bias)`. It is then that of the axes from `axis`
    on, as in ONNX, or the weight's, or else the last size.
    """
    if isinstance(normalized_shape, _te.Tensor) or getattr(normalized_shape, "ndim", 0) > 0:
        if isinstance(bias, float):
            eps = bias
            bias = None
        normalized_shape, weight, bias = None, normalized_shape, bias if weight is None else weight
    if axis is not None:
        shape = np.shape(cast(Any, input))
        if normalized_shape is not None or not -len(shape) <= axis < len(shape):
            raise _errors.ValueError(
                f"layer_norm: axis is {axis}, expected one of the {len(shape)} axes, and no normalized_shape"
            )
        normalized_shape = tuple(shape[axis:])
    return _call(
        "layer_norm", input, weight, bias, sizes=() if normalized_shape is None else normalized_shape, eps=eps
    )


def conv2d(
    input: Operand,
    weight: Operand,
    bias: Operand = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
) -> Result:
    """Convolves [N, C, H, W] or [C, H, W] with weights [filters, C / groups, height, width].

    `padding` may also be "same" or "valid".
    """
    return _call(
        "conv2d", input, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups
    )


def max_pool2d(
    input: Operand,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    dilation: Axes = 1,
    ceil_mode: bool = False,
) -> Result:
    """The greatest element of each window. By default the windows do not overlap."""
    return _call(
        "max_pool2d",
        input,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
    )


def avg_pool2d(
    input: Operand,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Result:
    """The mean of each window. By default the windows do not overlap."""
    return _call(
        "avg_pool2d",
        input,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )


def op(
    name: str,
    /,
    *inputs: Operand,
    domain: str | None = None,
    version: int | None = None,
    outputs: int | None = None,
    **attributes: Any,
) -> Result:
    """Calls any registered operator, with ONNX's meaning. Gives its output, or a tuple of them.

    Args:
        name: "Resize", "my.domain.Cube", or "Cube" if only one domain has it.
        inputs: In the order of its ports. None leaves out an optional one, and a list is a constant.
        domain: The operator's domain, if the name does not say.
        version: The version of that domain. The default is the newest.
        outputs: How many outputs to compute. The default is those that are not optional.
        attributes: Its attributes, and any inputs by the names of their ports.
    """
    return _core._call_operator(name, inputs, attributes, domain, version, outputs)
