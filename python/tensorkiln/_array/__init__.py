"""The array functions. Each computes its result now, or traces it if an operand is a `te.Tensor`."""

from tensorkiln._array import _elementwise, _layers, _manipulation, _methods, _reductions
from tensorkiln._array._elementwise import *  # noqa: F403
from tensorkiln._array._layers import *  # noqa: F403
from tensorkiln._array._manipulation import *  # noqa: F403
from tensorkiln._array._reductions import *  # noqa: F403

_methods.install()

__all__ = [*_elementwise.__all__, *_layers.__all__, *_manipulation.__all__, *_reductions.__all__]
