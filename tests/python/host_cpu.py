"""What this machine's processor can run, and how much it caches."""

import os
from pathlib import Path

_SC_LEVEL2_CACHE_SIZE = 191  # glibc's name, which Python lacks.
L2_BYTES = max(os.sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10)

FLAGS = set(Path("/proc/cpuinfo").read_text().split())
# Each flag comes with all else that its target needs, on every processor that has it.
_TARGETS = {
    "avx512_vnni": "avx512-vnni",
    "avx512vl": "avx512",
    "avx_vnni": "avx2-vnni",
    "avx2": "avx2",
    "sse2": "x86-64",
    "asimddp": "neon-dot",
    "asimd": "neon",
}


def targets():
    """Those that run here, the best first."""
    return [target for flag, target in _TARGETS.items() if flag in FLAGS]


def target_for(seed):
    """Each target that runs here in turn, with the best for half of the seeds."""
    best, *others = targets()
    return best if seed % 2 == 0 or not others else others[seed // 2 % len(others)]
