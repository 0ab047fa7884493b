"""Fourier transforms, with the array API's names.

`norm` says which direction is divided by the length: "backward", "forward", or both by its root with "ortho".
"""

# fmt: off
from tensorkiln._array._fft import (  # isort: skip
    fft, fftfreq, fftn, fftshift, hfft, ifft, ifftn, ifftshift, ihfft, irfft, irfftn, rfft, rfftfreq, rfftn,
)

__all__ = [
    "fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft", "irfft", "irfftn",
    "rfft", "rfftfreq", "rfftn",
]
# fmt: on
