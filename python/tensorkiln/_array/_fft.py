"""Fourier transforms, which `tensorkiln.fft` publishes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, SupportsIndex

from tensorkiln._array._naming import named
from tensorkiln._array._types import Axes, Operand, Result
from tensorkiln._core import _call

if TYPE_CHECKING:
    from tensorkiln._core import _DeviceLike, _DTypeLike


class _AlongAxis(Protocol):
    def __call__(
        self, x: Operand, /, n: SupportsIndex | None = None, axis: SupportsIndex = -1, norm: str = "backward"
    ) -> Result: ...


class _OverAxes(Protocol):
    def __call__(
        self, x: Operand, /, s: Axes | None = None, axes: Axes | None = None, norm: str = "backward"
    ) -> Result: ...


def _along_axis(name: str, doc: str) -> _AlongAxis:
    def function(
        x: Operand, /, n: SupportsIndex | None = None, axis: SupportsIndex = -1, norm: str = "backward"
    ) -> Result:
        return _call(name, x, sizes=() if n is None else (n,), axis=axis, norm=norm)

    return named(function, name, doc)


def _over_axes(name: str, doc: str) -> _OverAxes:
    def function(
        x: Operand, /, s: Axes | None = None, axes: Axes | None = None, norm: str = "backward"
    ) -> Result:
        return _call(name, x, sizes=() if s is None else s, axes=axes, norm=norm)

    return named(function, name, doc)


fft = _along_axis("fft", "The discrete Fourier transform of `x`, cut or padded to the length `n`.")
ifft = _along_axis("ifft", "The inverse of `fft`.")
rfft = _along_axis("rfft", "The first `n // 2 + 1` terms of the `fft` of a real signal.")
irfft = _along_axis("irfft", "The inverse of `rfft`: a real signal of length `n`, by default an even one.")
hfft = _along_axis("hfft", "The real `fft` of the Hermitian signal of length `n` whose first half is `x`.")
ihfft = _along_axis("ihfft", "The inverse of `hfft`.")
fftn = _over_axes("fftn", "`fft` along each of the axes, or all, with the lengths `s`.")
ifftn = _over_axes("ifftn", "The inverse of `fftn`.")
rfftn = _over_axes("rfftn", "`rfft` along the last of the axes, and `fft` along the others.")
irfftn = _over_axes("irfftn", "The inverse of `rfftn`.")


def fftfreq(
    n: SupportsIndex, /, d: float = 1.0, *, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None
) -> Result:
    """The frequency of each term of the `fft` of `n` samples that are `d` apart."""
    return _call("fftfreq", n, d, dtype=dtype, device=device)


def rfftfreq(
    n: SupportsIndex, /, d: float = 1.0, *, dtype: _DTypeLike | None = None, device: _DeviceLike | None = None
) -> Result:
    """The frequency of each term of the `rfft` of `n` samples that are `d` apart."""
    return _call("rfftfreq", n, d, dtype=dtype, device=device)


def fftshift(x: Operand, /, axes: Axes | None = None) -> Result:
    """`x` rolled along those axes, or all, to put the zero frequency in the middle."""
    return _call("fftshift", x, axes=axes)


def ifftshift(x: Operand, /, axes: Axes | None = None) -> Result:
    """The inverse of `fftshift`."""
    return _call("ifftshift", x, axes=axes)
