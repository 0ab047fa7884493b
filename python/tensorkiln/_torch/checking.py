"""Comparing a program's results with PyTorch's."""

from collections.abc import Mapping
from typing import Any

import torch


def at_full_precision(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the program to check: a tolerance that let quantising through would hide a wrong lowering."""
    return {name: value for name, value in options.items() if name not in ("precision", "calibration")}


def find_difference(result: Any, expected: Any) -> str | None:
    """How a result differs from PyTorch's, if by more than rounding explains."""
    result, expected = result.cpu(), expected.detach().cpu()
    if (result.dtype, result.shape) != (expected.dtype, expected.shape):
        return (
            f"is {result.dtype}{list(result.shape)}, and PyTorch's is {expected.dtype}{list(expected.shape)}"
        )
    if expected.is_complex():
        return find_difference(*(torch.view_as_real(x.resolve_conj()) for x in (result, expected)))
    if not expected.is_floating_point():
        return None if torch.equal(result, expected) else "has other elements than PyTorch's"
    tolerance = 1e-3 if expected.itemsize >= 4 else 1e-1
    result, expected = result.double(), expected.double()
    scale = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    wrong = ~torch.isclose(result, expected, rtol=0, atol=tolerance * max(scale, 1e-2), equal_nan=True)
    return f"differs from PyTorch's by {(result - expected)[wrong].abs().max():.3g}" if wrong.any() else None
