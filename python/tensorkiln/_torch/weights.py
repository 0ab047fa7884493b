"""Programs for weights that may change between calls.

`torch.compile` gives a graph its weights as arguments, and may use it for many modules. A product is fastest
with its weights packed as constants, so each call has to find out whether they are still the same. Only their
bytes can say: a tensor's version misses writes through `.data`, and nothing in PyTorch sees one through a
pointer. So each call takes a checksum of those that are packed.
"""

import dataclasses
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch

from tensorkiln import _core
from tensorkiln._torch.partition import Stage

# Once this many packed programs have been dropped, weights must last this many calls to be packed.
_DROPPED, _CALLS = 3, 16

# By process, since a thread that was compiling at a fork never releases the child's copy.
_locks: dict[int, threading.RLock] = {}
_exchange = _core._Exchange(torch.Tensor)

# With the positions of its inputs among a call's arguments.
_Compiled: TypeAlias = tuple[_core.Program, tuple[int, ...]]


@dataclasses.dataclass
class _Version:
    fingerprint: int
    calls: int = 0


class Programs:
    """Those of one stage: one for each module that is alive, and one that takes the weights as inputs."""

    def __init__(
        self, stage: Stage, weights: Sequence[Any], frozen: bool, options: Mapping[str, Any]
    ) -> None:
        self._stage, self._reads, self._options = stage, not frozen, dict(options)
        self._ports = {stage.leaves.index(node): port for node, port in stage.lowering.inputs.items()}
        self._ports |= enumerate(stage.carried.values(), len(stage.leaves))
        self._weights = tuple(map(stage.leaves.index, weights))
        self._versions: dict[int, _Version] = {}  # By the weights' addresses.
        self._packed: dict[int, _Compiled] = {}  # By their fingerprint.
        self._general: _Compiled | None = None
        self._packings = 0

    def run(self, args: tuple[Any, ...]) -> list[Any]:
        fingerprint = _exchange.fingerprint(args, self._weights, self._reads)
        program, positions = self._packed.get(fingerprint) or self._find(args, fingerprint)
        return _exchange.run(program, args, positions)

    def _find(self, args: tuple[Any, ...], fingerprint: int) -> _Compiled:
        with _locks.setdefault(os.getpid(), threading.RLock()):
            if found := self._packed.get(fingerprint):
                return found
            version = self._version(args, fingerprint)
            version.calls += 1
            if version.calls > _CALLS or self._packings - len(self._packed) < _DROPPED:
                found = self._packed[fingerprint] = self._compile(args, self._weights)
                self._packings += 1
                return found
            self._general = self._general or self._compile(args, ())
            return self._general

    def _version(self, args: tuple[Any, ...], fingerprint: int) -> _Version:
        addresses = _exchange.fingerprint(args, self._weights, False)
        if addresses not in self._versions:
            # A weak reference to the tensor itself would make `torch.utils.swap_tensors` refuse it.
            for position in self._weights:
                weakref.finalize(args[position].untyped_storage(), _forget, weakref.ref(self), addresses)
        elif self._versions[addresses].fingerprint != fingerprint:
            _forget(weakref.ref(self), addresses)
        return self._versions.setdefault(addresses, _Version(fingerprint))

    def _compile(self, args: tuple[Any, ...], constants: Sequence[int]) -> _Compiled:
        stage, positions = self._stage, list(self._ports)
        fed = tuple(position for position in positions if position not in constants)
        program = _core._compile_lowered(
            list(self._ports.values()),
            stage.results,
            stage.lowering.symbols.requirements,
            {positions.index(position): args[position].detach() for position in constants},
            [tuple(args[position].shape) for position in fed],
            self._options,
        )
        return program, fed


def _forget(programs: weakref.ref[Programs], addresses: int) -> None:
    if (alive := programs()) and (version := alive._versions.pop(addresses, None)):
        alive._packed.pop(version.fingerprint, None)
