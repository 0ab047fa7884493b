"""What a process holds, for the tests of leaks."""

import ctypes
import gc
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock


class Mallinfo(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("arena", "ordblks", "smblks", "hblks", "hblkhd")),
        *((name, ctypes.c_size_t) for name in ("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost")),
    )


def held():
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Mallinfo
    heap = mallinfo()
    mapped, resident = map(int, Path("/proc/self/statm").read_text().split()[:2])
    page = os.sysconf("SC_PAGE_SIZE")
    return {
        "heap": heap.uordblks + heap.hblkhd,
        # Adjacent mappings merge, so bytes tell what their number would not.
        "mapped": mapped * page - heap.arena - heap.hblkhd,
        "resident": resident * page,
        "objects": len(gc.get_objects()),
        "files": len(list(Path("/proc/self/fd").iterdir())),
        "threads": len(list(Path("/proc/self/task").iterdir())),
    }


def growth(before):
    return {name: value - before[name] for name, value in held().items()}


def in_a_new_process(function, *arguments):
    """Where no other test's threads and caches come and go."""
    # Blocks in malloc's caches for each thread would count as being in use. So would the 64 MiB that it
    # reserves for a thread's own arena, whenever that thread first allocates.
    uncached = mock.patch.dict(
        os.environ, GLIBC_TUNABLES="glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1"
    )
    with uncached, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()
