"""Rendering a chat template. It is downloaded code, so it runs in Jinja's sandbox, within limits."""

import datetime
import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any, NoReturn

from tensorkiln import _errors
from tensorkiln.llm._extra import require

_MOST_CHARACTERS = 1 << 26
_MOST_SECONDS = 5


def _refuse(message: object) -> NoReturn:
    raise _errors.ValueError(f"the chat template refuses these messages: {message}")


def _to_json(value: object, indent: int | None = None, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=ensure_ascii, **options)


def _checked_operation(context: Any, operator: str, left: Any, right: Any) -> Any:
    """The sandbox limits `range`, but one operation can still make a result of any size."""

    def size(value: Any) -> int:
        return len(value) if isinstance(value, str | list | tuple) else 0

    counts = [value for value in (left, right) if isinstance(value, int)]
    is_huge = any(abs(count) >= 1 << 64 for count in counts) or (operator == "**" and abs(right) > 64)
    if (
        is_huge
        or (operator == "%" and isinstance(left, str) and re.search(r"%[^%a-zA-Z]*(\*|\d{8})", left))
        or (size(left) + size(right)) * (counts[0] if counts and operator == "*" else 1) > _MOST_CHARACTERS
    ):
        raise OverflowError(f"the result of {operator} is too large")
    return context.environment.binop_table[operator](left, right)


def _checked_join(parts: Sequence[object]) -> str:
    texts = list(map(str, parts))
    if sum(map(len, texts)) > _MOST_CHARACTERS:
        raise OverflowError("the result of ~ is too large")
    return "".join(texts)


def _with_small_counts(function: Callable[..., Any]) -> Callable[..., Any]:
    """A number may be the width of the result, as for `ljust` and `indent`."""

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, int) and x > _MOST_CHARACTERS for x in (*args, *kwargs.values())):
            raise OverflowError("an argument is too large")
        return function(*args, **kwargs)

    return checked


@lru_cache(maxsize=8)
def _compile(source: str) -> Any:
    """With the settings and the helpers that transformers gives to templates."""
    extension = require("jinja2.ext").Extension

    def parse(_: Any, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    # `{% generation %}` marks the assistant's text for training.
    marker = type("Generation", (extension,), {"tags": {"generation"}, "parse": parse})
    environment = require("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", marker]
    )
    environment.intercepted_binops = frozenset(["+", "*", "**", "%"])
    environment.call_binop = _checked_operation
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    environment.call = _with_small_counts(environment.call)
    for name in "center", "indent", "tojson", "batch", "slice":
        environment.filters[name] = _with_small_counts(environment.filters[name])
    template = environment.from_string(source)
    template.root_render_func.__globals__["str_join"] = _checked_join  # What `~` is compiled to.
    return template


@contextmanager
def _time_limit() -> Iterator[None]:
    """Loops that write nothing can be stopped only by tracing the template's own code."""
    deadline, outer = time.thread_time() + _MOST_SECONDS, sys.gettrace()

    def trace(frame: Any, event: str, argument: object) -> Any:
        if time.thread_time() > deadline:
            raise TimeoutError(f"it ran for more than {_MOST_SECONDS} seconds")
        return trace if frame.f_code.co_filename == "<template>" else None

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(outer)


def render(source: str, variables: Mapping[str, Any]) -> str:
    parts, length = [], 0
    try:
        template = _compile(source)
        with _time_limit():
            for part in template.generate(variables):
                parts.append(part)
                if (length := length + len(part)) > _MOST_CHARACTERS:
                    raise OverflowError(f"it wrote more than {_MOST_CHARACTERS} characters")
    except _errors.Error:
        raise
    except Exception as error:  # A template can raise anything.
        raise _errors.ValueError(f"the chat template failed: {type(error).__name__}: {error}") from error
    return "".join(parts)
