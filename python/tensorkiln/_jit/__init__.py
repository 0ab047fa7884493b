"""`tk.jit`."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, overload

from tensorkiln import _core, _errors, _te
from tensorkiln._jit._floats import Floats, Formula
from tensorkiln._jit._trees import Flat, Leaf, Tree, rebuild

# How many specialisations of one function are kept.
_CAPACITY = 64


@dataclass(frozen=True)
class _Specialisation:
    program: _core.Program | None  # None if the function returns no tensor.
    scalars: list[Formula]  # The program's last inputs.
    result: Tree

    def run(self, tensors: list[Any], floats: list[float]) -> Any:
        if self.scalars:
            tensors = tensors + [_core.tensor(formula(floats)) for formula in self.scalars]
        outputs: Any = () if self.program is None else self.program(*tensors)
        if type(self.result) is Leaf:
            return outputs
        remaining = iter(outputs if isinstance(outputs, tuple) else (outputs,))
        return rebuild(self.result, lambda leaf, path: next(remaining))


@dataclass
class _FloatRoles:
    """What is known of the float arguments of calls that agree in everything else, by position."""

    first: list[float]
    inputs: frozenset[int] = frozenset()  # They have varied, and are fed to the program.
    fixed: set[int] = field(default_factory=set)  # The function looks at their values.

    def key(self, given: Flat) -> Hashable:
        floats = tuple(None if i in self.inputs else x.hex() for i, x in enumerate(given.floats))
        return given.tree, given.device, floats


def _remember(cache: dict[Any, Any], key: Hashable, value: object) -> None:
    cache[key] = value
    if len(cache) > _CAPACITY:
        del cache[next(iter(cache))]


class Jitted(_core._Dispatcher):
    """A function that is compiled for each combination of its arguments' dtypes and shapes."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        if not callable(function):
            raise _errors.TypeError(f"jit: expected a function, got {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options = dict(options)
        if isinstance(options.get("calibration"), Iterator):  # Each specialisation reads it.
            self._options["calibration"] = list(options["calibration"])
        self._locks: dict[int, threading.RLock] = {}
        self._roles: dict[Tree, _FloatRoles] = {}
        self._cache: dict[Hashable, _Specialisation] = {}

    @property
    def _lock(self) -> threading.RLock:
        """One for each process: a thread that was compiling at a fork never releases the child's copy."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it can be imported, and otherwise as its function. Nothing compiled goes with it."""
        name = getattr(self, "__qualname__", "")
        if self.__module__ != "__main__" and getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Jitted, (self._function, self._options)

    def _call_in_full(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call for which the base class has no route."""
        given = Flat((args, kwargs))
        if given.is_traced or _core._is_tracing():
            tensors, floats = iter(given.tensors), iter(given.floats)
            args, kwargs = rebuild(given.tree, lambda leaf, path: next(tensors if leaf.is_tensor else floats))
            return self._function(*args, **kwargs)
        if given.has_descs:
            raise _errors.TypeError(
                "jit: a TensorDesc has no data to run on; give it to the function's compile()"
            )
        self._locate(given)
        specialisation = self._find(given) or self._specialise(given)
        self._latest = specialisation.program
        result = specialisation.run(given.tensors, given.floats)
        outputs = result if type(result) is tuple else (result,)
        if specialisation.program and not kwargs and all(type(y) is _core.Tensor for y in outputs):
            with self._lock:
                if any(specialisation is kept for kept in self._cache.values()):
                    self._add_route(args, specialisation.program, outputs is result)
        return result

    def compile(self, /, *args: Any, **kwargs: Any) -> _core.Program:
        """The program for arguments like these, which takes the arrays among them in the parameters' order.

        A `TensorDesc` may stand for an array, and the program then takes any size for each named dimension.
        """
        if (bound := self._bind(args, kwargs)) is not None:
            args, kwargs = bound.args, bound.kwargs
        given = Flat((args, kwargs))
        self._locate(given)
        key = _FloatRoles([]).key(given)
        with self._lock:
            found = None if given.has_descs else self._find(given)
            if found is None or found.scalars:
                found = self._trace(given, Floats(given.floats, frozenset()))
                if not given.has_descs:
                    self._roles_of(given)
                    self._keep(key, found)
        if found.program is None:
            raise _errors.ValueError("jit: the function returns no tensor, so there is no program")
        self._latest = found.program
        return found.program

    def explain(self) -> str:
        """`Program.explain` for the latest call or `compile`."""
        if self._latest is None:
            raise _errors.ValueError(
                "jit: nothing has been compiled yet; call the function or its compile() first"
            )
        return self._latest.explain()

    def _locate(self, given: Flat) -> None:
        """With the option `device`, it is for the program to take the arrays or refuse them."""
        if "device" not in self._options:
            given.device = _core._device_of(given.tensors)

    def _find(self, given: Flat) -> _Specialisation | None:
        try:
            roles = self._roles.get(given.tree)
        except TypeError as error:
            raise _errors.TypeError(
                f"jit: an argument that is not an array, a tuple, a list or a dict must be hashable ({error})"
            ) from None
        return None if roles is None else self._cache.get(roles.key(given))

    def _roles_of(self, given: Flat) -> _FloatRoles:
        if given.tree not in self._roles:
            _remember(self._roles, given.tree, _FloatRoles(given.floats))
        return self._roles[given.tree]

    def _specialise(self, given: Flat) -> _Specialisation:
        with self._lock:
            if (found := self._find(given)) is not None:
                return found
            roles = self._roles_of(given)
            varied = {i for i, x in enumerate(given.floats) if x.hex() != roles.first[i].hex()}
            floats = Floats(given.floats, (roles.inputs | varied) - roles.fixed)
            if floats.inputs:
                try:
                    found = self._trace(given, floats)
                except Exception:  # It may need real floats. If not, the error comes again.
                    floats.looked_at |= floats.inputs
            roles.fixed |= floats.looked_at
            roles.inputs = floats.inputs - floats.looked_at
            found = found or self._trace(given, Floats(given.floats, frozenset()))
            self._keep(roles.key(given), found)
            return found

    def _keep(self, key: Hashable, specialisation: _Specialisation) -> None:
        _remember(self._cache, key, specialisation)
        self._drop_routes()  # They must not keep alive what the cache has dropped.

    def _bind(self, args: Any, kwargs: Any) -> inspect.BoundArguments | None:
        try:
            return inspect.signature(self._function).bind(*args, **kwargs)
        except (TypeError, ValueError):
            return None  # The call itself will say what is wrong, if anything is.

    def _input_name(self, path: tuple[object, ...]) -> str:
        """A name such as "x" or "weights.0", for the path through (args, kwargs) to an array."""
        is_keyword, parameter, *inside = path
        if isinstance(parameter, int) and not is_keyword:
            try:
                parameters = list(inspect.signature(self._function).parameters.values())
            except ValueError:
                parameters = []
            names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
            parameter = names[parameter] if parameter < len(names) else f"arg{parameter}"
        return ".".join(map(str, (parameter, *inside)))

    def _trace(self, given: Flat, floats: Floats) -> _Specialisation:
        inputs: list[_te.Tensor] = []
        sizes: dict[str, _te.PrimExpr] = {}
        stand_ins: Iterator[object] = floats.stand_ins()
        results: list[Flat] = []

        def stand_in(leaf: Leaf, path: tuple[object, ...]) -> object:
            if not leaf.is_tensor:
                return next(stand_ins)
            shape = [sizes.setdefault(n, _te.var(n)) if isinstance(n, str) else n for n in leaf.shape]
            inputs.append(_te.placeholder(shape, leaf.dtype, self._input_name(path)))
            _core._belongs_to_trace(inputs[-1])
            return inputs[-1]

        def ports() -> tuple[list[_te.Tensor], list[Any]]:
            args, kwargs = rebuild(given.tree, stand_in)
            results.append(Flat(self._function(*args, **kwargs), is_result=True))
            return inputs + floats.placeholders, results[0].tensors

        dims = given.ranges | (self._options.get("dims") or {})
        program = _core._compile_trace(
            ports, {"device": given.device or "cpu", **self._options, "dims": dims}
        )
        return _Specialisation(program, floats.formulas, results[0].tree)


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Traces a function of arrays, and compiles what it does into one fused program.

    The function runs once for each combination of its arrays' dtypes and shapes and its other arguments'
    values, with a `te.Tensor` for each array. Arrays may be inside tuples, lists and dicts, in the result
    too. Any other array that it uses is a constant, copied when it is traced. The options are `tk.compile`'s.
    It runs on the device that its arrays are on, unless `device` names one. `precision` quantises the
    weights that are constants, and not those that are arguments.
    """
    return functools.partial(jit, **options) if function is None else Jitted(function, options)
