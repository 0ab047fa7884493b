"""The known sizes in a `te.Tensor`'s shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import tensorkiln._te as _te

if TYPE_CHECKING:
    from tensorkiln._core import _DTypeLike


class KnownSize(int):
    """An int with a PrimExpr's `astype`, so that one formula serves whether or not a size is known."""

    __slots__ = ()

    def astype(self, dtype: _DTypeLike) -> _te.PrimExpr:
        return _te.as_exprs(self)[0].astype(dtype)

    @property
    def value(self) -> int:
        """TVM's spelling of `int(size)`."""
        return int(self)


def _keeping_type(method: Callable[[int, Any], Any]) -> Callable[[int, Any], Any]:
    def apply(self: int, other: Any) -> Any:
        result = method(self, other)
        return result if result is NotImplemented else KnownSize(result)

    return apply


for _name in ("add", "sub", "mul", "floordiv", "mod"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(KnownSize, _method, _keeping_type(getattr(int, _method)))
