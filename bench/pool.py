"""How much the pool loses while other processes compete for its cores, and the CPU that it uses when idle."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench import corpus, options, timing
from bench.peers import load_tensorkiln
from bench.table import Table

_BUSY = "print(flush=True)\nwhile True: pass"
_SAME_MODEL = """
import sys
from pathlib import Path
from bench import corpus, peers
model = corpus.load(sys.argv[1], Path(sys.argv[2]))
run = peers.load_tensorkiln(model.path, int(sys.argv[3]))
print(flush=True)
while True:
    run(model.inputs)
"""


@contextmanager
def _stopped_processes(count: int, script: str, *arguments: str) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Each has run as far as its first line of output."""
    command, root = [sys.executable, "-c", script, *arguments], Path(__file__).parent.parent
    processes = [subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE) for _ in range(count)]
    try:
        for process in processes:
            if process.stdout is None or not process.stdout.readline():
                sys.exit("a competing process did not start")
            process.send_signal(signal.SIGSTOP)
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def _seconds_beside(rivals: Sequence[subprocess.Popen[bytes]], call: timing.Contender) -> float:
    """The mean over many of the scheduler's time slices, so that every stall counts."""
    for rival in rivals:
        rival.send_signal(signal.SIGCONT)
    call()
    start, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < 0.3:
        call()
        calls += 1
    for rival in rivals:
        rival.send_signal(signal.SIGSTOP)
    return seconds / calls


def _idle_share(call: timing.Contender) -> float:
    """Of one core, in the second after a call."""
    timing.wait_until_idle()
    call()
    before = time.process_time()
    time.sleep(1)
    return time.process_time() - before


def main(argv: list[str]) -> None:
    given = options.parser("pool", __doc__, 5, ("mobilenet_v2", "resnet50", "minilm")).parse_args(argv)
    options.start(given)
    print("Each ratio is the time beside those processes over the time alone.\n")
    cases = ["one busy loop", "one for each thread", "the same model"]
    table = Table(["model".ljust(20), "alone, ms", *cases, "CPU when idle"])
    for name in given.names:
        model = corpus.load(name, given.models_dir)
        call = partial(load_tensorkiln(model.path, given.threads), model.inputs)
        arguments = name, str(given.models_dir.absolute()), str(given.threads)
        with (
            _stopped_processes(given.threads, _BUSY) as busy,
            _stopped_processes(1, _SAME_MODEL, *arguments) as twin,
        ):
            rivals = dict(zip(["alone", *cases], [[], busy[:1], busy, twin], strict=True))
            timings = timing.Timings({case: [] for case in rivals})
            for _ in range(given.rounds):
                for case, processes in rivals.items():
                    timings.rounds[case].append(_seconds_beside(processes, call))
        corpus.check(name, call(), model.expected)
        losses = [f"{timings.speedup('alone', over=case):.2f}x" for case in cases]
        table.add([name, f"{timings.seconds('alone') * 1e3:.2f}", *losses, f"{_idle_share(call):.2%}"])
