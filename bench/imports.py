"""What `import tensorkiln` adds to a process that has NumPy, beside NumPy's own import."""

import subprocess
import sys

from bench import options, timing
from bench.peers import US

SCRIPT = """
from time import perf_counter
start = perf_counter()
import numpy
middle = perf_counter()
import tensorkiln
print(middle - start, perf_counter() - middle)
"""


def measure(python: str, rounds: int) -> timing.Timings:
    """Each round is a new process. One more comes first, to compile the modules and fill the page cache."""
    # Isolated, so that no variable can choose another copy of the package, or keep bytecode from being saved.
    runs = [subprocess.check_output([python, "-I", "-c", SCRIPT]).split() for _ in range(rounds + 1)][1:]
    return timing.Timings({name: [float(run[i]) for run in runs] for i, name in enumerate(["numpy", US])})


def main(argv: list[str]) -> None:
    parser = options.basic_parser("imports", __doc__, timing.ROUNDS, threads=False)
    parser.add_argument("--python", default=sys.executable, help="of an environment that has the wheel, say")
    given = parser.parse_args(argv)
    timings = measure(given.python, given.rounds)
    print(f"{timing.cpu_name()}, rounds: {given.rounds}")
    for name in timings.rounds:
        print(f"{name}: {timings.seconds(name) * 1e3:.1f} ms")
    print(f"{US} adds {timings.speedup('numpy', over=US):.2f} of NumPy's time")
