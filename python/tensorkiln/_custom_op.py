"""`tk.custom_op`."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import tensorkiln._te as _te
from tensorkiln import _core, _errors


def _port(parameter: Parameter) -> str:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return f"{parameter.name}*"
    return parameter.name if parameter.default is Parameter.empty else f"{parameter.name}?"


def _like_default(value: Any, default: Any) -> Any:
    """An attribute holds a bool as an integer, and a whole float may have been given as one."""
    return type(default)(value) if isinstance(value, int) and type(default) in (bool, float) else value


def custom_op(domain: str, name: str, version: int = 1) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Defines an operator by a function from `te.Tensor`s to one or a tuple of them. It fuses like any other.

    Positional parameters are its inputs: optional if they have a default, and one or more for `*args`.
    Keyword-only parameters are its attributes. The result can be called on arrays or under `tk.jit`, and the
    operator is known by its domain and name to `tk.op`, graphs and ONNX files, from that version of the
    domain on. Defining it again replaces it for later compiles.
    """

    def define(function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function):
            raise _errors.TypeError(
                f"custom_op: expected a function for {name}, got {type(function).__name__}"
            )
        parameters = inspect.signature(function).parameters.values()
        if any(p.kind is Parameter.VAR_KEYWORD for p in parameters):
            raise _errors.TypeError(
                f"custom_op: {name} must name each of its attributes, and cannot take **kwargs"
            )
        inputs = [p for p in parameters if p.kind is not Parameter.KEYWORD_ONLY]
        defaults = {p.name: p.default for p in parameters if p.kind is Parameter.KEYWORD_ONLY}

        def formula(tensors: list[Any], attributes: dict[str, Any]) -> Any:
            for attribute, default in defaults.items():
                if attribute in attributes:
                    attributes[attribute] = _like_default(attributes[attribute], default)
                elif default is Parameter.empty:
                    raise _errors.TypeError(f"the attribute '{attribute}' is missing")
            for i, parameter in enumerate(inputs):
                if tensors[i] is None and parameter.default is not Parameter.empty:
                    tensors[i] = parameter.default
            return function(*tensors, **attributes)

        definition = _te.define_operator(
            domain, name, version, formula, [_port(p) for p in inputs], list(defaults)
        )

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return _core._call_operator(definition, args, kwargs, None, None, None)

        return call

    return define
