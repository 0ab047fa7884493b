"""The types in the array functions' signatures."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

# A tk.Tensor, a te.Tensor, a NumPy array, anything with `__dlpack__`, a number, or nested lists of numbers.
Operand: TypeAlias = object
# A te.Tensor if any operand is one, and otherwise a tk.Tensor.
Result: TypeAlias = Any
Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
