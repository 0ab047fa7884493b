"""Shows that a change to the compiler leaves its output alone: `python -m tools.snapshot FOLDER [NAME...]`.

It writes the loop nests and the launches of the benchmarks' models and formulas, one file for each. Take a
snapshot before the change and another after it, and compare them with `diff -r`.
Schedules depend on the CPU, so take both on one machine.
"""

import argparse
import functools
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import tensorkiln as tk
from bench import corpus
from bench.formula_cases import FUSIONS, PRODUCTS, Case
from tensorkiln import te

Compile = Callable[[], tk.Program]


def compile_model(name: str) -> tk.Program:
    return tk.compile(corpus.load(name, corpus.default_folder()).path, cache=False, threads=1)


def compile_formula(case: Case) -> tk.Program:
    inputs = [te.placeholder(shape) for shape in case.shapes]
    return te.build(inputs, [case.formula(*inputs)], cache=False, threads=1)


def snapshot(compile_program: Compile) -> str:
    """On one thread, kernels are compiled in order. The library prints them to the process's stderr."""
    os.environ["TENSORKILN_DUMP"] = "loops"
    stderr = os.dup(2)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as loops:
        os.dup2(loops.fileno(), 2)
        try:
            program = compile_program()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        loops.seek(0)
        return f"{program.explain()}\n{loops.read()}"


def main() -> None:
    cases: dict[str, Compile] = {name: functools.partial(compile_model, name) for name in corpus.EXPORTED}
    for case in (*PRODUCTS, *FUSIONS):
        cases[re.sub(r"\W+", "_", case.name).strip("_")] = functools.partial(compile_formula, case)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(cases)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(cases):
        sys.exit(f"there is no case named {', '.join(sorted(unknown))}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or cases:
        (arguments.folder / f"{name}.txt").write_text(snapshot(cases[name]), "utf-8")


if __name__ == "__main__":
    main()
