"""Fourier transforms."""

import tensorkiln as tk
from tensorkiln._torch.aten.formulas import Ints, Result, Size, Tensor, cast
from tensorkiln._torch.aten.table import lowers

# ATen's codes for dividing by 1, by the root of the length and by the length, as the array functions' `norm`.
_FORWARD, _INVERSE = ("backward", "ortho", "forward"), ("forward", "ortho", "backward")


@lowers("_fft_c2c", static="dim")
def _complex_to_complex(out: Result, x: Tensor, axes: Ints, scaling: int, forward: bool) -> Tensor:
    if not axes:
        return x
    if forward:
        return tk.fft.fftn(x, axes=axes, norm=_FORWARD[scaling])
    return tk.fft.ifftn(x, axes=axes, norm=_INVERSE[scaling])


@lowers("_fft_r2c")
def _real_to_complex(out: Result, x: Tensor, axes: Ints, scaling: int, onesided: bool) -> Tensor:
    if onesided:
        return tk.fft.rfftn(x, axes=axes, norm=_FORWARD[scaling])
    return tk.fft.fftn(cast(x, out.dtype), axes=axes, norm=_FORWARD[scaling])


@lowers("_fft_c2r")
def _complex_to_real(out: Result, x: Tensor, axes: Ints, scaling: int, last_size: Size) -> Tensor:
    return tk.fft.irfftn(x, s=[out.shape[axis] for axis in axes], axes=axes, norm=_INVERSE[scaling])
