"""Long work runs Python's signal handlers, stops if one raises, and leaves everything usable."""

import contextlib
import os
import platform
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_text import assert_close, assert_same, f32, model, noise, run

import tensorkiln as tk
from bench import long_graphs
from tensorkiln import te


@contextlib.contextmanager
def ticking(handler):
    previous = signal.signal(signal.SIGALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def interrupt(work, error=None):
    """Raises from the second call of a handler. If `work` never polled, there would be one, after it."""
    error = error or KeyboardInterrupt()
    calls = []

    def handler():
        calls.append(None)
        if len(calls) == 2:
            raise error

    # The processor's time, which a busy machine does not lengthen.
    start = time.process_time()
    with pytest.raises(type(error)) as raised, ticking(handler):
        work()
    assert raised.value is error
    assert time.process_time() - start < 1.5 * tk.get_num_threads()


def sized(count):
    """An input that is nothing but a size."""
    return np.empty((count, 0), np.float32)


def capped(reducer, **options):
    """Each row folds a range of numbers, capped at 6. Any length is then free to ask for."""
    rows, terms = te.placeholder((te.var("rows"), 0)), te.placeholder((te.var("terms"), 0))
    k = te.reduce_axis((0, terms.shape[0]))
    folded = te.compute(
        (rows.shape[0],), lambda i: reducer(te.min(i.astype("float32") + k.astype("float32"), 6), axis=k)
    )
    return te.build([rows, terms], folded, **options)


@pytest.mark.parametrize(
    ("reducer", "rows", "terms", "threads"),
    [
        ("sum", 10**6, 10**6, 1),
        ("sum", 10**6, 10**6, 2),
        ("sum", 1, 10**12, 1),
        ("max", 1, 10**12, 1),
        ("max", 100, 10**10, 2),
    ],
)
def test_one_long_kernel(reducer, rows, terms, threads):
    program = capped(getattr(te, reducer), threads=threads)
    interrupt(lambda: program(sized(rows), sized(terms)))
    assert program(sized(2), sized(4)).tolist() == {"sum": [6, 10], "max": [3, 4]}[reducer]


def test_a_reduction_over_short_axes_of_known_size():
    x = te.placeholder((500,))
    axes = [te.reduce_axis((0, 500)) for _ in range(4)]
    a, b, c, d = (x[k] for k in axes)
    program = te.build(x, te.compute((), lambda: te.max(te.sin(a + b * c - d), axis=axes)))
    interrupt(lambda: program(noise(500)))


def test_a_handler_that_returns_changes_nothing():
    program = capped(te.max)
    calls = []

    def handler():
        calls.append(program(sized(1), sized(3)).item())
        # A subnormal, which a kernel's own floating-point mode might flush.
        assert f32(1e-38) / 16 > 0

    for terms in (2**n for n in range(29, 40)):
        calls.clear()
        with ticking(handler):
            assert program(sized(1), sized(terms)).item() == 6
        if len(calls) > 2:
            break
    assert calls[:3] == [2, 2, 2]


def test_any_exception_of_a_handler_reaches_the_caller_as_it_is():
    program = capped(te.sum)
    interrupt(lambda: program(sized(1), sized(10**12)), ValueError("too slow"))


def test_ctrl_c_leaves_the_runs_of_other_threads_alone(request):
    # A process that was started in the background ignores the signal.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    program = capped(te.max)
    stopped = threading.Event()

    def keep_running():
        while not stopped.is_set():
            assert program(sized(64), sized(10**5)).tolist() == [6] * 64

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(keep_running)
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                program(sized(10**5), sized(10**7))
        finally:
            stopped.set()
        other.result()


def test_an_endless_loop(device):
    text = """g (int64 count, bool go, float x) => (float y) {
        y = Loop(count, go, x) <body = b (int64 i, bool c, float v) => (bool more, float next) {
            more = Identity(c)
            next = Neg(v)
        }>
    }"""
    program = tk.compile(model(text), device=device)
    assert run(program, count=2, go=True, x=f32(1)) == [1]
    interrupt(lambda: run(program, count=2**62, go=True, x=f32(1)))
    assert run(program, count=3, go=True, x=f32(1)) == [-1]


def test_a_scan():
    x = te.placeholder((te.var(),))
    state = te.placeholder(x.shape)
    k = te.reduce_axis((0, 5000))
    update = te.compute(x.shape, lambda t: te.max(te.sin(state[t - 1] + k.astype("float32")), axis=k) * x[t])
    program = te.build(x, te.scan(te.compute((1,), lambda _: x[0]), update, state))
    interrupt(lambda: program(np.ones(10**7, np.float32)))
    assert_close(program(f32([1, 2, 3])).numpy(), [1, 2, 3], 1e-3)


def apart(count):
    return np.arange(count, dtype=np.float32)[None, :, None] + f32([0, 0, 0.5, 0.5])


HOST_KERNELS = {
    "Det(x)": lambda n: {"x": noise(n // 4000, n // 4000)},
    "Unique(x)": lambda n: {"x": noise(n)},
    "NonMaxSuppression(x, scores, most)": lambda n: {
        "x": apart(n // 100),
        "scores": noise(1, 1, n // 100),
        "most": np.int64([n]),
    },
}


@pytest.mark.parametrize("call", HOST_KERNELS)
def test_a_precompiled_operator(call):
    small, large = HOST_KERNELS[call](8000), HOST_KERNELS[call](12_000_000)
    ports = ", ".join(
        f"{'float' if x.dtype == np.float32 else 'int64'}[{', '.join('?' * x.ndim)}] {name}"
        for name, x in small.items()
    )
    result = "int64" if "most" in small else "float"
    program = tk.compile(model(f"g ({ports}) => ({result}[] y) {{ y = {call} }}"))
    (expected,) = run(program, **small)
    interrupt(lambda: run(program, **large))
    assert_same(run(program, **small)[0], expected)


@pytest.mark.parametrize("wrap", [lambda f: f, tk.jit], ids=["eager", "jit"])
def test_an_array_function(wrap):
    product = wrap(tk.matmul)
    x = tk.ones((3, 3), "float64")
    assert product(x, x).tolist() == [[3] * 3] * 3
    large = tk.ones((6000, 6000), "float64")
    interrupt(lambda: product(large, large))
    assert product(x, x).tolist() == [[3] * 3] * 3


def test_a_wait_for_a_device(accelerator):
    program = capped(te.max, device=accelerator)
    program(sized(4096), sized(7)).to("cpu")
    # The device cannot be stopped, so it is given just enough to do.
    for terms in (2**n for n in range(10, 40)):
        start = time.monotonic()
        program(sized(4096), sized(terms)).to("cpu")
        if time.monotonic() - start > 0.1:
            break
    results = [program(sized(4096), sized(terms)) for _ in range(8)]
    interrupt(lambda: results[-1].to("cpu"))
    assert results[-1].to("cpu").tolist() == [6] * 4096


@pytest.mark.parametrize("family", ["layers", "wide_concat", "branches"])
def test_a_compile(family):
    source = long_graphs.build(family, 20_000).SerializeToString()
    interrupt(lambda: tk.compile(source))


ONE_HUGE_KERNEL = """
import sys
from test_interruption import interrupt, te, f32

x = te.placeholder((te.var(),))
sines = te.compute(x.shape, lambda i: sum(te.sin(x[i] * k) for k in range(120)))
interrupt(lambda: te.build(x, sines, cache=False))
assert te.build(x, te.compute(x.shape, lambda i: x[i] + 1), cache=False)(f32([1])).item() == 2
sys.exit(3)
"""


def test_one_huge_kernel_is_left_to_llvm_and_the_process_still_exits_cleanly():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert (
        subprocess.run([sys.executable, "-c", ONE_HUGE_KERNEL], env=environment, check=False).returncode == 3
    )


def test_the_folding_of_constants():
    text = "g (double[n, n] x) => (double[n, n] y) { p = MatMul(w, w) q = MatMul(p, p) y = Add(x, q) }"
    source = model(text, w=np.ones((3000, 3000))).SerializeToString()
    interrupt(lambda: tk.compile(source, threads=1))


def test_a_compile_in_the_middle_of_a_run_is_started_afresh():
    builder = long_graphs.Builder()
    (y,) = long_graphs.chain(builder, 5000)
    builder.inputs.append(model("g (int64[1] axes) => () {}").graph.input[0])
    source = builder.model(builder("ReduceSum", y, "axes"), y)
    program = tk.compile(source, cache=False)
    x = noise(3, long_graphs.WIDTH)
    interrupt(lambda: run(program, x0=x, axes=[1]))
    total, terms = run(program, x0=x, axes=[1])
    assert_close(total, terms.sum(1, keepdims=True))


def test_a_save_for_another_target_leaves_the_old_file(tmp_path):
    program = tk.compile(long_graphs.build("chain", 5000), cache=False)
    path = tmp_path / "model.kiln"
    path.write_bytes(b"old")
    other = "x86-64" if platform.machine() == "aarch64" else "neon"
    interrupt(lambda: program.save(path, target=other))
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"model.kiln": b"old"}


def test_a_load_that_compiles(tmp_path):
    tk.Graph.from_onnx(long_graphs.build("layers", 5000).SerializeToString()).save(tmp_path / "graph.kiln")
    interrupt(lambda: tk.load(tmp_path / "graph.kiln", cache=False))
