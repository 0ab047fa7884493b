"""How a lowering is declared, and how it gets its arguments."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from tensorkiln import _errors

Function = TypeVar("Function", bound=Callable[..., Any])

# These only describe the result, and a lowering is given PyTorch's record of that.
RECORDED = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"})


def refuse(reason: str) -> _errors.Error:
    return _errors.NotImplementedError(reason)


@dataclasses.dataclass(frozen=True)
class Lowering:
    """A function from the record of an operator's result, and its arguments, to traced tensors.

    Positional parameters take the schema's first arguments, and keyword-only ones those of their names. Any
    other argument must have its default, so none can be ignored by oversight.
    """

    function: Callable[..., Any]
    positional: int
    keywords: frozenset[str]
    static: Sequence[str]
    """The arguments that must be numbers. A graph is specialised on the sizes in them."""
    is_random: bool
    is_determined: bool
    """False if PyTorch leaves some of the result open, such as the order of ties."""
    is_slower: Callable[..., bool] | None
    """Whether PyTorch's own kernel is the better one for these fake arguments."""

    def bind(self, operator: Any, given: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        args: list[Any] = []
        kwargs = {}
        for argument in operator._schema.arguments:
            value = given[argument.name]
            if len(args) < self.positional and not (argument.kwarg_only and argument.name in RECORDED):
                args.append(value)
            elif argument.name in self.keywords:
                kwargs[argument.name] = value
            elif argument.name not in RECORDED and not (
                argument.has_default_value() and value == argument.default_value
            ):
                raise refuse(f"{argument.name}={value!r} is not supported")
        return args, kwargs


TABLE: dict[Any, Lowering] = {}


def find_operator(name: str) -> Any:
    """From a name such as "abs", "add.Tensor" or "prims::iota"."""
    namespace, _, name = name.rpartition("::")
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace or "aten"), packet), overload or "default")


def arguments_of(node: Any) -> dict[str, Any]:
    """Every argument of a call, by its name in the schema."""
    schema = node.target._schema.arguments
    defaults = {argument.name: argument.default_value for argument in schema}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def lowers(
    names: str,
    *,
    parameters_of: Callable[..., Any] | None = None,
    static: str = "",
    is_random: bool = False,
    is_determined: bool = True,
    is_slower: Callable[..., bool] | None = None,
) -> Callable[[Function], Function]:
    """Adds a function to the table. One that passes its arguments on names their taker in `parameters_of`."""

    def add(function: Function) -> Function:
        parameters = list(inspect.signature(parameters_of or function).parameters.values())
        parameters = parameters if parameters_of else parameters[1:]
        keywords = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        positional = len(parameters) - len(keywords)
        for name in names.split():
            TABLE[find_operator(name)] = Lowering(
                function, positional, keywords, static.split(), is_random, is_determined, is_slower
            )
        return function

    return add
