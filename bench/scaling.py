"""How the time to import and compile a graph grows with its number of nodes.

The clock is the process's CPU time, which other work on the machine hardly disturbs. Each compile runs on a
thread with a small stack.
"""

import argparse
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import tensorkiln as tk
from bench import options
from bench.long_graphs import FAMILIES, build
from bench.table import Table
from bench.timing import cpu_name

STACK_BYTES = 256 << 10


def compile_seconds(model: bytes) -> float:
    start = time.process_time()
    tk.compile(model, threads=1, cache=False)
    return time.process_time() - start


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./dev bench scaling", description=__doc__)
    parser.add_argument("--only", choices=FAMILIES, action="append", help="run this graph; may be repeated")
    parser.add_argument(
        "--nodes", type=options.positive, default=5000, help="in the smaller graph; the larger has 10 times"
    )
    given = parser.parse_args(argv)
    sizes = given.nodes, 10 * given.nodes

    print(f"{cpu_name()}, one thread, CPU seconds\n")
    table = Table(["graph".ljust(12), *(f"{nodes:,} nodes" for nodes in sizes), "ratio"])
    threading.stack_size(STACK_BYTES)
    with ThreadPoolExecutor(1) as thread:
        compile_seconds(build("layers", 20).SerializeToString())  # Pays for LLVM's start.
        for name in given.only or FAMILIES:
            small, large = thread.map(compile_seconds, [build(name, n).SerializeToString() for n in sizes])
            table.add([name, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"])
