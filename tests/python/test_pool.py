"""The thread pool, as the operating system sees it. Each test is a new process, with a new pool."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import os, time
from pathlib import Path
import numpy as np
import tensorkiln as tk

x = np.ones((512, 512), np.float32)
allowed = os.sched_getaffinity(0)
one_cpu = {min(allowed)}

def work():
    for _ in range(20):
        assert (tk.matmul(x, x).numpy() == 512).all()

def workers():
    tasks = Path("/proc/self/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text() == "tensorkiln\\n"]

def in_a_child(action):
    if (child := os.fork()) == 0:
        action()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def check(script):
    environment = {name: value for name, value in os.environ.items() if name != "TENSORKILN_NUM_THREADS"}
    subprocess.run([sys.executable, "-c", PRELUDE + script], env=environment, check=True, timeout=300)


def test_it_is_no_larger_than_the_affinity_allows():
    check("""
os.sched_setaffinity(0, one_cpu)
work()
assert tk.get_num_threads() == 1 and not workers()
""")


@pytest.mark.parametrize("cpus", ["one_cpu", "allowed"])
def test_workers_keep_the_affinity(cpus):
    check(f"""
os.sched_setaffinity(0, {cpus})
tk.set_num_threads(4)
work()
time.sleep(0.2)
assert [os.sched_getaffinity(int(task.name)) for task in workers()] == [{cpus}] * 3
""")


def test_idle_workers_neither_spin_nor_wake():
    check("""
tk.set_num_threads(3)
work()

def states():
    lines = [line for task in workers() for line in (task / "status").read_text().splitlines()]
    return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]

for _ in range(100):
    before = states()
    time.sleep(0.3)
    if states() == before and sum("sleeping" in line for line in before) == 2:
        break
else:
    raise AssertionError(states())
""")


def test_a_forked_child_starts_its_own_workers():
    check("""
tk.set_num_threads(3)
work()

def child():
    work()
    assert len(workers()) == 2

in_a_child(child)
work()
""")


def test_a_forked_child_that_pins_itself_has_a_pool_to_match():
    check("""
work()

def child():
    os.sched_setaffinity(0, one_cpu)
    work()
    assert tk.get_num_threads() == 1 and not workers()

in_a_child(child)
""")
