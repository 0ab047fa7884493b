"""Programs for weights that may change between calls.

`torch.compile` gives a graph its weights as arguments, and may use it for many modules. A program is fast
only with them packed as constants, so each call has to find out whether they are still the same.
"""

import dataclasses
import os
import threading
import weakref
from collections.abc import Hashable, Mapping
from typing import Any

import torch

from tensorkiln import _core
from tensorkiln._torch.translation import as_array, make_constant

# Once this many packed programs have been dropped, weights must last this many calls to be packed.
_DROPPED, _CALLS = 3, 16

# By process, since a thread that was compiling at a fork never releases the child's copy.
_locks: dict[int, threading.RLock] = {}
_checksums: weakref.WeakKeyDictionary[Any, tuple[Hashable, int]] = weakref.WeakKeyDictionary()


def fingerprint(weight: Any) -> Hashable:
    """Changes when the elements do.

    A tensor's version misses writes through `.data`, and inference mode's tensors have none. But a storage
    stops being copy-on-write as soon as PyTorch lets anything write to it, and with no second owner that
    copies nothing. So while that mark stays, the last checksum holds.
    """
    storage = weight.untyped_storage()
    # Memory that NumPy, a file or another process also has can change unseen.
    if not storage.resizable() or storage.is_shared() or not storage.nbytes():
        return _core._checksum(as_array(weight))
    # So can memory that was exported through DLPack. An export holds the tensor or a view of it, where
    # otherwise only `weight` holds the tensor, and only the tensor and `storage` hold the memory.
    if weight._use_count() > 1 or torch._C._storage_Use_Count(storage._cdata) > 2:
        _checksums.pop(storage, None)
        return _core._checksum(as_array(weight))
    view = weight.storage_offset(), weight.shape, weight.stride()
    if not torch._C._is_cow_tensor(weight) or _checksums.get(storage, (None,))[0] != view:
        _checksums[storage] = view, _core._checksum(as_array(weight))
        torch._lazy_clone(weight)
    return _checksums[storage][1]


@dataclasses.dataclass
class _Version:
    fingerprints: list[Hashable]
    calls: int = 0
    program: _core.Program | None = None


class Programs:
    """Those of one graph: one for each module that is alive, and one that takes the weights as inputs."""

    def __init__(self, graph: _core.Graph, frozen: bool, options: Mapping[str, Any]) -> None:
        self._graph, self._frozen, self._options = graph, frozen, options
        self._versions: dict[tuple[int, ...], _Version] = {}
        self._general: _core.Program | None = None
        self._packed = 0

    def find(self, weights: Mapping[str, Any]) -> _core.Program:
        """A program that either holds those weights, or lists them among its inputs."""
        with _locks.setdefault(os.getpid(), threading.RLock()):
            version = self._version(weights)
            version.calls += 1
            if version.program is None and (version.calls > _CALLS or self._dropped() < _DROPPED):
                graph = self._graph.clone()
                make_constant(graph, weights)
                version.program = _core._compile_graph(graph, **self._options)
                self._packed += 1
            if version.program is None and self._general is None:
                self._general = _core._compile_graph(self._graph, **self._options)
            return version.program or self._general  # type: ignore[return-value]

    def _version(self, weights: Mapping[str, Any]) -> _Version:
        identity = tuple(map(id, weights.values()))
        fingerprints = [] if self._frozen else list(map(fingerprint, weights.values()))
        version = self._versions.get(identity)
        if version is None:
            for weight in weights.values():
                weakref.finalize(weight, _forget, weakref.ref(self), identity)
        if version is None or version.fingerprints != fingerprints:
            version = self._versions[identity] = _Version(fingerprints)
        return version

    def _dropped(self) -> int:
        return self._packed - sum(version.program is not None for version in list(self._versions.values()))


def _forget(programs: weakref.ref[Programs], identity: tuple[int, ...]) -> None:
    if alive := programs():
        alive._versions.pop(identity, None)
