import gc
import multiprocessing
import signal
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from reports import launches
from small_models import TABLE, W, affine, bad_files, embedding, noise, parse, unsupported

import tensorkiln as tk
from tensorkiln import _core

X, B = noise(3, 64), noise(3, 48)


@pytest.fixture(scope="module")
def program():
    return tk.compile(affine())


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-4, atol=1e-4, strict=True)


def error_of(kind, function, *args, **kwargs):
    with pytest.raises(kind) as caught:
        function(*args, **kwargs)
    assert isinstance(caught.value, tk.Error)
    return str(caught.value)


@pytest.mark.parametrize("form", ["str", "path", "bytes", "bytearray", "memoryview"])
def test_compiles_from(form, tmp_path):
    data = affine().SerializeToString()
    path = tmp_path / "a módel \udcff.onnx"
    path.write_bytes(data)
    forms = {"str": str(path), "path": path, "bytes": data, "bytearray": bytearray(data)}
    assert_close(tk.compile(forms.get(form, memoryview(data)))(X, B)[1], X @ W + B)


def test_compiling_imports_neither_onnx_nor_rich(tmp_path):
    onnx.save(affine(), tmp_path / "model.onnx")
    script = "import sys, tensorkiln; tensorkiln.compile('model.onnx'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert "tensorkiln" in modules
    assert not {"onnx", "rich", "torch"} & set(modules)


def test_the_source_is_not_needed_after_compiling(tmp_path):
    model = affine()
    model.graph.initializer.append(onnx.numpy_helper.from_array(B, "b"))
    path = tmp_path / "model.onnx"
    onnx.save(model, path)
    program = tk.compile(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    path.unlink()
    assert_close(program(X)[1], X @ W + B)
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_describes_itself():
    model = affine()
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    program = tk.compile(model)
    assert program.inputs == {
        "x": tk.TensorDesc(("n", 64), name="x"),
        "b": tk.TensorDesc(("n", 48), name="b"),
    }
    assert [(name, desc.shape) for name, desc in program.outputs.items()] == [
        ("z", ("n", 48)),
        ("y", ("n", 48)),
    ]
    assert program.metadata["labels"] == "cat,dog"
    assert any("product" in launch["origins"] for launch in launches(program))
    assert repr(program) == "<Program (x: f32[n, 64], b: f32[n, 48]) -> (z: f32[n, 48], y: f32[n, 48])>"


def test_run_gives_tensors_in_the_graphs_order(program):
    outputs = program.run(types.MappingProxyType({"b": B, "x": tk.from_numpy(X)}))
    assert list(outputs) == ["z", "y"]
    assert isinstance(outputs["z"], tk.Tensor)
    assert_close(outputs["z"], np.maximum(X @ W + B, 0))


def test_calling_takes_positions_and_names(program):
    for z, y in (program(X, B), program(X, b=B), program(b=B, x=X)):
        assert_close(y, X @ W + B)
        assert_close(z, np.maximum(X @ W + B, 0))
    assert "given twice" in error_of(TypeError, program, X, x=X)
    assert "got 3 inputs, expected 2" in error_of(TypeError, program, X, B, B)


def test_an_input_with_a_default_is_optional():
    model = parse("g (float[2] b, float[2] x) => (float[2] y) { y = Sub(x, b) }", b=np.float32([1, 2]))
    program = tk.compile(model)
    x = np.float32([10, 10])
    assert list(program.inputs) == ["x"]
    assert program(x).tolist() == [9, 8]
    assert program(x, b=x).tolist() == [0, 0]
    assert "optionally 'b'" in error_of(ValueError, program, x, c=x)


def unaligned(array):
    result = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    result[...] = array
    return result


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: x[::-1, ::-1],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.astype(">f4"),
        unaligned,
    ],
)
def test_inputs_may_be_laid_out_in_any_way(program, arrange):
    x = arrange(X)
    assert_close(program(x, B)[1], x @ W + B)


def test_one_compile_serves_every_size_and_outputs_belong_to_the_caller():
    program = tk.compile(affine())
    inputs = [(noise(n, 64, seed=n), noise(n, 48)) for n in (5, 0, 1, 300, 5)]
    results = [program(x, b)[1] for x, b in inputs]
    program.release_memory()
    assert_close(program(X, B)[1], X @ W + B)
    del program
    gc.collect()
    for (x, b), y in zip(inputs, results, strict=True):
        assert_close(y, x @ W + b)


def test_out_writes_into_the_callers_memory(program):
    y, wide = np.zeros((3, 48), np.float32), np.full((3, 96), -1, np.float32)
    outputs = program.run({"x": X, "b": B}, out={"y": y, "z": wide[::-1, ::2]})
    assert np.shares_memory(outputs["y"].numpy(), y)
    assert_close(y, X @ W + B)
    assert_close(wide[::-1, ::2], np.maximum(y, 0))
    assert (wide[:, 1::2] == -1).all()


def test_a_bad_out_is_refused(program):
    def error(kind, **out):
        return error_of(kind, program.run, {"x": X, "b": B}, out=out)

    assert "no output named 'w'; its outputs are 'z'" in error(ValueError, w=B.copy())
    assert "'y' overlaps input 'b'" in error(ValueError, y=B)
    assert "shape [4, 48], but the result has shape [3, 48]" in error(ValueError, y=noise(4, 48))
    assert "dtype float64, expected float32" in error(TypeError, y=np.zeros((3, 48)))
    assert "read-only" in error(ValueError, y=B.astype(">f4"))


def test_options():
    assert_close(tk.compile(affine(), outputs=["xw"], cache=False, device="CPU")(X), X @ W)
    narrowed = tk.compile(affine(), outputs=["xw"])
    feeds = dict(zip(tk.compile(affine()).inputs, (X, B), strict=True))
    assert list(narrowed.inputs) == ["x"]
    assert_close(narrowed.run(feeds)["xw"], X @ W)
    assert_close(tk.jit(lambda given: narrowed(**given))(feeds), X @ W)
    assert "'typo'" in error_of(ValueError, narrowed.run, feeds | {"typo": X})
    assert_close(tk.compile(affine(), disable="all")(X, B)[1], X @ W + B)

    for fixed in (tk.compile(affine(), shapes={"x": (3, 64)}), tk.compile(affine(), dims={"n": 3})):
        assert fixed.outputs["y"].shape == (3, 48)
        assert "axis 0 is 2 but must be 3" in error_of(ValueError, fixed, X[:2], B[:2])

    ranged = tk.compile(affine(), dims={"n": (2, 3)})
    assert_close(ranged(X[:2], B[:2])[1], X[:2] @ W + B[:2])
    assert "'n'" in error_of(ValueError, ranged, X[:1], B[:1])


@pytest.mark.parametrize(
    ("options", "kind", "text"),
    [
        ({"device": "Ascend"}, ValueError, "cpu"),
        ({"threads": -1}, ValueError, "threads is -1"),
        ({"threads": "2"}, TypeError, "threads: expected an integer, got str"),
        ({"shapes": [(3, 64)]}, TypeError, "shapes: expected a dict"),
        ({"shapes": {"x": (3, None)}}, TypeError, "shapes['x']: expected an integer"),
        ({"shapes": {"q": (3, 64)}}, ValueError, "'q'"),
        ({"dims": {"n": (3, 2)}}, ValueError, "range 3 to 2"),
        ({"dims": {"n": (1, 2, 3)}}, ValueError, "got 3 values"),
        ({"dims": {"m": 2}}, ValueError, "'m'"),
        ({"outputs": ["nowhere"]}, ValueError, "'nowhere'"),
        ({"disable": ["nothing"]}, ValueError, "'nothing'"),
    ],
)
def test_a_bad_option_is_named(options, kind, text):
    assert text in error_of(kind, tk.compile, affine(), **options)


def test_a_source_that_is_no_model_is_named(tmp_path):
    assert "absent.onnx" in error_of(FileNotFoundError, tk.compile, tmp_path / "absent.onnx")
    assert str(tmp_path) in error_of(tk.Error, tk.compile, tmp_path)
    assert "null byte" in error_of(ValueError, tk.compile, "model.onnx\0.txt")
    assert "got int" in error_of(TypeError, tk.compile, 3)


@pytest.mark.parametrize("name", bad_files())
def test_a_bad_file_is_named(name, tmp_path):
    content, cause = bad_files()[name]
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    assert str(path) in error_of(ValueError, tk.compile, path)
    assert cause in error_of(ValueError, tk.compile, content)


def test_unsupported_operators_are_listed_together():
    message = error_of(NotImplementedError, tk.compile, unsupported())
    for part in ("Frob", "'first'", "opset 18", "Nicate", "'second'", "opset 3"):
        assert part in message


@pytest.mark.parametrize(
    ("inputs", "kind", "text"),
    [
        (
            {"X": X, "b": B},
            ValueError,
            "no input named 'X'; its inputs are 'x' (f32[n, 64]), 'b' (f32[n, 48])",
        ),
        ({"x": X}, ValueError, "input 'b' is missing; its inputs are 'x'"),
        ({"x": X.astype(float), "b": B}, TypeError, "input 'x' has dtype float64, expected float32"),
        ({"x": X[0], "b": B}, ValueError, "input 'x' has rank 1 (shape [64]), expected rank 2"),
        ({"x": B, "b": B}, ValueError, "input 'x' has shape [3, 48], expected [n, 64]"),
        ({"x": X, "b": B[:2]}, ValueError, "axis 0 is 2 but must be 3, since input 'x' has n = 3"),
        ({"x": X.tolist(), "b": B}, TypeError, "input 'x': expected a tk.Tensor"),
        ({"x": np.array(["a"]), "b": B}, TypeError, "input 'x'"),
        ([X, B], TypeError, "inputs: expected a dict"),
    ],
)
def test_a_bad_input_is_named(program, inputs, kind, text):
    assert text in error_of(kind, program.run, inputs)
    assert_close(program(X, B)[1], X @ W + B)


def test_an_index_out_of_range_is_an_error():
    program = tk.compile(embedding())
    mask = np.ones((1, 2), np.int64)
    message = error_of(IndexError, program, np.array([[3, 10]]), mask)
    assert "index 10" in message
    assert "size 10" in message
    assert "embed" in message
    assert_close(program(np.array([[3, -1]]), mask), TABLE[None, [3, 9]])


def test_many_threads_get_the_bits_that_one_does(program):
    inputs = [(noise(n, 64, seed=n), noise(n, 48)) for n in range(1, 400, 13)] * 10
    serial = tk.compile(affine(), threads=1)
    with ThreadPoolExecutor(8) as pool:
        for arguments, (_, y) in zip(inputs, pool.map(lambda a: program(*a), inputs), strict=True):
            np.testing.assert_array_equal(y.numpy(), serial(*arguments)[1].numpy())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_and_compiles(program):
    x, b = noise(500, 64), noise(500, 48)
    expected = program(x, b)[1].numpy()

    def child():
        np.testing.assert_array_equal(program(x, b)[1].numpy(), expected)
        np.testing.assert_array_equal(tk.compile(affine())(x, b)[1].numpy(), expected)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_ctrl_c_stops_a_compile(request):
    # A process that was started in the background ignores the signal.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def interrupt(phase, done, total):
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        _core._compile(affine().SerializeToString(), is_path=False, progress=interrupt)
