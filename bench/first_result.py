"""The process that `bench.startup` times: `python -m bench.first_result RUNTIME MODEL THREADS FOLDER`.

It runs the model on FOLDER/inputs.npz, and saves FOLDER/output.npy. It prints the system's monotonic clock at
that first result, and its peak resident bytes after two more.
"""

import sys
import time
from pathlib import Path

import numpy as np

from bench import peers


def main(runtime: str, model: Path, threads: int, folder: Path) -> None:
    inputs = dict(np.load(folder / "inputs.npz"))
    if runtime == peers.US:
        run = peers.load_tensorkiln(model, threads, cache=True)
    else:
        run = peers.PEERS[runtime](model, threads)
    output = run(inputs)
    finished = time.monotonic()
    np.save(folder / "output.npy", output)
    del output
    for _ in range(2):
        run(inputs)
    # getrusage would count the parent's memory too.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    print(finished, int(status["VmHWM"].split()[0]) * 1024)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
