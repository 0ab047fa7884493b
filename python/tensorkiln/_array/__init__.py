"""The array functions. Each computes its result now, or traces it if an operand is a `te.Tensor`."""

from tensorkiln._array import _methods

_methods.install()
