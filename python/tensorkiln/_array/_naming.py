"""For the functions that are made from a table."""

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


def named(function: _Function, name: str, doc: str) -> _Function:
    """The function, as `help` and `pickle` would see one that was defined under that name."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function
