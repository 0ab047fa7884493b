"""Copies, casts and small calls on a CUDA GPU, beside PyTorch. Each call waits for the GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import tensorkiln as tk
from bench import options, timing
from bench.table import Table

_SIDE = 8192


def _shift_often(x: Any) -> Any:
    """The axis alternates, so that the steps do not fuse."""
    for axis in [0, 1] * 25:
        x = x - (x.amax(axis, keepdim=True) if isinstance(x, torch.Tensor) else x.max(axis, keepdims=True))
    return x


def _cases() -> dict[str, tuple[Callable[[], Any], Callable[[], Any]]]:
    floats = np.random.default_rng(0).standard_normal((_SIDE, _SIDE), np.float32)
    octets = (floats * 50).astype(np.int8)
    ours, theirs = tk.from_numpy(floats), torch.from_numpy(floats)
    our_octets, their_octets = tk.from_numpy(octets), torch.from_numpy(octets)
    our_remote, their_remote = ours.to("cuda"), theirs.to("cuda")
    our_row, their_row = our_remote[:1, :64].clone(), their_remote[:1, :64].clone()
    chain = tk.jit(_shift_often).compile(our_remote[:64, :64])
    our_rows, their_rows = our_remote[:64, :64].clone(), their_remote[:64, :64].clone()
    return {
        "to the GPU": (lambda: ours.to("cuda"), lambda: theirs.to("cuda")),
        "to the GPU, as float16": (
            lambda: ours.to("cuda", tk.float16),
            lambda: theirs.to("cuda", torch.float16),
        ),
        "int8 to the GPU, as float32": (
            lambda: our_octets.to("cuda", tk.float32),
            lambda: their_octets.to("cuda", torch.float32),
        ),
        "to the CPU": (lambda: our_remote.to("cpu"), lambda: their_remote.to("cpu")),
        "to the CPU, as float16": (
            lambda: our_remote.to("cpu", tk.float16),
            lambda: their_remote.to("cpu", torch.float16),
        ),
        "cast to float16 on the GPU": (
            lambda: our_remote.to(tk.float16),
            lambda: their_remote.to(torch.float16),
        ),
        "transpose on the GPU": (lambda: our_remote.T.contiguous(), lambda: their_remote.T.contiguous()),
        "eager add, 64 elements": (lambda: our_row + our_row, lambda: their_row + their_row),
        "50 maxima and differences": (lambda: chain(our_rows), lambda: _shift_often(their_rows)),
    }


def _waiting(call: Callable[[], Any]) -> timing.Contender:
    return lambda: (call(), torch.cuda.synchronize())


def main(argv: list[str]) -> None:
    rounds = options.basic_parser("transfers", __doc__, 7, threads=False).parse_args(argv).rounds
    print(
        f"{tk.Device('cuda').name}, {timing.cpu_name()}; float32[{_SIDE}, {_SIDE}] unless it says otherwise\n"
    )
    table = Table(["call".ljust(28), "Tensorkiln, us", "PyTorch, us", "speed-up"])
    for name, (ours, theirs) in _cases().items():
        if not torch.equal(torch.from_dlpack(ours()), theirs()):
            raise AssertionError(f"{name}: the results differ")
        timings = timing.compare({"ours": _waiting(ours), "theirs": _waiting(theirs)}, rounds, 0.02)
        times = [f"{timings.seconds(who) * 1e6:.1f}" for who in ("ours", "theirs")]
        table.add([name, *times, f"{timings.speedup('ours', 'theirs'):.2f}x"])
