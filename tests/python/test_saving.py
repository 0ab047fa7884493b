"""Program.save, tk.load and pickling."""

import copy
import os
import pickle
import signal
import threading
import time
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from host_cpu import FLAGS, target_for
from kiln_outsider import file_of, notes_of, sections_of
from onnx_text import assert_close, assert_same, counting, model, noise, run
from reports import report
from resources import growth, held, in_a_new_process
from tensor_support import raises

import tensorkiln as tk
from tensorkiln import te

NET = """net (float[n, 16, 12, 12] x) => (float[n, 128] y) {
    [conv] wide = Conv<pads = [1, 1, 1, 1]>(x, filters)
    positive = Relu(wide)
    pooled = GlobalAveragePool(positive)
    row = Flatten(pooled)
    hidden = MatMul(row, first)
    scaled = Mul(second, half)
    y = Gemm<transB = 1>(hidden, scaled, bias)
}"""
SUM = "g (float[a, b] x, int64[1] axes) => (float[p, q] y) { [total] y = ReduceSum(x, axes) }"
X = noise(3, 16, 12, 12)


def net():
    shapes = {"filters": (64, 16, 3, 3), "first": (64, 250), "second": (128, 250), "bias": (128,)}
    weights = {name: noise(*shape, seed=seed) / 8 for seed, (name, shape) in enumerate(shapes.items())}
    source = model(NET, half=np.float32(0.5), **weights)
    source.metadata_props.add(key="author", value="Zoë")
    return source


@pytest.fixture(scope="module")
def original():
    return tk.compile(net())


@pytest.fixture
def path(original, tmp_path):
    original.save(tmp_path / "net.kiln")
    return tmp_path / "net.kiln"


def edited(path, **sections):
    return file_of({**sections_of(path.read_bytes()), **sections})


def with_marked_code(path, **notes):
    """The file's bytes, with the target in its report in capitals, to show that its own code is in use."""
    message = notes_of(path)
    before, target, after = sections_of(path.read_bytes())["code"].rpartition(message.target.encode())
    for name, value in notes.items():
        setattr(message, name, value)
    return edited(path, code=before + target.upper() + after, program=message.SerializeToString())


def test_a_loaded_program_is_the_same_and_needs_the_file_no_longer(original, path):
    loaded = tk.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert (loaded.inputs, loaded.outputs) == (original.inputs, original.outputs)
    assert (loaded.metadata, report(loaded)) == ({"author": "Zoë"}, report(original))
    for x in X, X[:1], X[:0]:
        assert_same(loaded(x).numpy(), original(x).numpy())
    assert_close(tk.jit(lambda x: loaded(x) + 1)(X).numpy(), original(X).numpy() + 1)


def test_saving_a_loaded_program_gives_the_same_weights_back(path):
    before = sections_of(path.read_bytes())
    tk.load(path).save(path)
    after = sections_of(path.read_bytes())
    assert (after["manifest"], after["weights"]) == (before["manifest"], before["weights"])
    assert net().graph.initializer[2].raw_data in after["weights"]


def test_the_code_is_used_only_by_load_in_the_same_release_on_the_same_cpu(original, path):
    marked = path.with_name("marked.kiln")
    marked.write_bytes(with_marked_code(path))
    assert report(tk.load(marked))["target"].isupper()
    for program in (
        tk.load(with_marked_code(path, release="0.0.1+000000000000")),
        tk.load(with_marked_code(path, target="riscv")),
        tk.compile(marked),
    ):
        assert report(program)["target"].islower()
        assert_same(program(X).numpy(), original(X).numpy())


def test_code_for_another_target_runs_there(original, path, monkeypatch):
    target = target_for(1)
    original.save(path, target=target)
    monkeypatch.setenv("TENSORKILN_TARGET", target)
    loaded = tk.load(with_marked_code(path))
    assert report(loaded)["target"] == target.upper()
    assert_close(loaded(X).numpy(), original(X).numpy())


@pytest.mark.parametrize(
    "target", ["x86-64", "avx2", "avx2-vnni", "avx512", "avx512-vnni", "neon", "neon-dot"]
)
def test_a_file_for_any_target_opens_here(original, path, target):
    original.save(path, target=target)
    assert notes_of(path).target == target
    assert_close(tk.load(path)(X).numpy(), original(X).numpy())


def test_float_code_needs_no_dot_instructions_unless_asked(original, path):
    best = target_for(0).removesuffix("-vnni").removesuffix("-dot")
    assert notes_of(path).target == best
    with_dots = {"avx512": ("avx512-vnni", "avx512_vnni"), "avx2": ("avx2-vnni", "avx_vnni")}
    target, flag = with_dots.get(best, ("neon-dot", "asimddp"))
    original.save(path, target=target)
    loaded = tk.load(with_marked_code(path))
    assert report(loaded)["target"].isupper() == (flag in FLAGS)
    assert_close(loaded(X).numpy(), original(X).numpy())


def test_a_program_of_format_version_1_still_opens():
    """Its code is for plain x86-64, and its batch is at most 8."""
    path = Path(__file__).with_name("version1_program.kiln")
    assert list(sections_of(path.read_bytes())) == ["manifest", "weights", "program", "code"]
    program, x = tk.load(path), counting(3, 4) - 4
    weights = np.arange(8).reshape(4, 2) - 4
    assert_same(run(program, x=x, unused=x)[0], np.maximum(x @ weights / 2, 0).astype(np.float32))
    with raises(ValueError, "9"):
        program(counting(9, 4))


def test_a_saved_graph_loads_as_a_program_and_the_reverse(original, path):
    graph = tk.Graph.load(path)
    assert graph.operators[0].name == "conv"
    graph.save(path)
    assert_same(tk.load(path)(X).numpy(), original(X).numpy())


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, ml_dtypes.int4])
def test_the_file_is_little_larger_than_the_onnx_file(dtype, tmp_path):
    weights = (noise(1024, 768) * 2).clip(-7, 7).astype(dtype)
    text = "g (float[n, 1024] x) => (float y) { w = Cast<to = 1>(stored) y = MatMul(x, w) }"
    source = model(text, opset=21, ir_version=10, stored=weights)
    tk.compile(source).save(tmp_path / "m.kiln")
    assert (tmp_path / "m.kiln").stat().st_size < 1.1 * source.ByteSize()
    x = noise(2, 1024)
    assert_close(tk.load(tmp_path / "m.kiln")(x).numpy(), x @ weights.astype(np.float32), 1e-3)


def test_a_weight_with_several_uses_is_stored_once(tmp_path):
    text = """g (int64[n] ids) => (float y) {
        rows = Gather(table, ids)
        turned = Transpose(table)
        y = MatMul(rows, turned)
    }"""
    source = model(text, table=noise(2000, 64))
    tk.compile(source).save(tmp_path / "m.kiln")
    assert (tmp_path / "m.kiln").stat().st_size < 1.1 * source.ByteSize()


def heap_after_loading(path):
    tk.load(path)
    before = held()
    program = tk.load(path)
    grown = growth(before)
    return program is not None and grown["heap"] + grown["mapped"]


def test_a_loaded_program_holds_its_weights_once(tmp_path):
    weights = {f"w{i}": noise(256, 256, seed=i) for i in range(24)}
    layers = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(24))
    tk.compile(model(f"g (float[n, 256] x0) => (float x24) {{ {layers} }}", **weights)).save(tmp_path / "m")
    assert in_a_new_process(heap_after_loading, tmp_path / "m") < 1.5 * (tmp_path / "m").stat().st_size


def test_options_of_the_compile_are_kept(tmp_path):
    text = "g (float[n] x, float[m] z) => (float y, float w) { t = Neg(x) u = Exp(t) y = Abs(u) w = Abs(z) }"
    tk.compile(model(text), dims={"n": (1, 4)}, outputs=["u"], disable=["fusion"]).save(tmp_path / "m.kiln")
    for data in with_marked_code(tmp_path / "m.kiln"), with_marked_code(tmp_path / "m.kiln", release="0"):
        program = tk.load(data)
        assert (list(program.inputs), list(program.outputs)) == (["x"], ["u"])
        assert report(program)["launches"] == 2
        assert_close(run(program, x=counting(4), z=counting(2))[0], np.exp(-counting(4)))
        with raises(ValueError, "5"):
            program(counting(5))


def test_a_pass_that_a_later_release_lacks_is_skipped(original, path):
    notes = notes_of(path)
    notes.release = "0"
    notes.disable.append("retired")
    loaded = tk.load(edited(path, program=notes.SerializeToString()))
    assert_same(loaded(X).numpy(), original(X).numpy())


def test_a_loaded_program_still_compiles_for_what_its_code_left_out(tmp_path):
    tk.compile(model(SUM, axes=np.array([0]))).save(tmp_path / "m.kiln")
    assert notes_of(tmp_path / "m.kiln").needs == ""
    program, x = tk.load(tmp_path / "m.kiln"), counting(2, 3)
    assert_same(run(program, x=x)[0], x.sum(0, keepdims=True))
    assert_same(run(program, x=x, axes=[1])[0], x.sum(1, keepdims=True))

    tk.compile(model("g (float[n] a, float[n] b) => (float y) { y = Add(a, b) }")).save(tmp_path / "m.kiln")
    assert_same(run(tk.load(tmp_path / "m.kiln"), a=counting(3), b=np.float32([2]))[0], counting(3) + 2)


def test_structure_that_depends_on_a_run_is_warned_of_by_node(tmp_path):
    program, path = tk.compile(model(SUM)), tmp_path / "m.kiln"
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        program.save(path)
    assert not path.exists()
    with pytest.warns(UserWarning, match="needs the compiler.* depends on axes of node 'total'") as caught:
        program.save(path)
    assert caught[0].filename == __file__
    assert_same(run(tk.load(path), x=counting(2, 3), axes=[1])[0], counting(2, 3).sum(1, keepdims=True))


def test_a_program_moves_between_devices(original, path, accelerator):
    program = tk.load(path, device=accelerator)
    assert program(X).device == tk.Device(accelerator)
    with raises(ValueError, "the target 'avx2' is a CPU"):
        program.save(path, target="avx2")
    with pytest.warns(UserWarning, match=f"it runs on {accelerator}"):
        program.save(path)
    assert tk.load(path)(X).device == tk.Device(accelerator)
    assert_same(tk.load(path, device="cpu")(X).numpy(), original(X).numpy())


def test_a_file_for_a_missing_device_opens_on_another(original, path):
    notes = notes_of(path)
    notes.device, notes.needs = "opencl:99", "it runs on opencl:99"
    data = edited(path, program=notes.SerializeToString())
    with raises(ValueError, "it was saved for opencl:99, so name another device"):
        tk.load(data)
    assert_same(tk.load(data, device="cpu")(X).numpy(), original(X).numpy())


def test_pickles(original):
    with warnings.catch_warnings(action="error"):
        late = pickle.loads(pickle.dumps(tk.compile(model(SUM), threads=1, cache=False)))
    assert late.__reduce__()[1][1:] == (1, False)
    assert_same(run(late, x=counting(2, 3), axes=[0])[0], counting(2, 3).sum(0, keepdims=True))
    assert_same(in_a_new_process(run_on_x, original), original(X).numpy())
    assert copy.copy(original) is original
    assert copy.deepcopy([original])[0] is original


def run_on_x(program):
    return program(X).numpy()


def children_that_fail(busy, path):
    done = threading.Event()

    def keep_loading():
        while not done.is_set():
            tk.load(busy, threads=1)

    def fork_and_load():
        time.sleep(0.003)
        if child := os.fork():
            return child
        try:
            signal.alarm(30)
            tk.load(path)
            os._exit(0)
        finally:
            os._exit(1)

    tk.load(busy)
    loader = threading.Thread(target=keep_loading)
    loader.start()
    children = [fork_and_load() for _ in range(100)]
    done.set()
    loader.join()
    return sum(os.waitpid(child, 0)[1] != 0 for child in children)


@pytest.mark.parametrize(("step", "count"), [("Identity(x{0})", 3000), ("MatMul(x{0}, w{0})", 24)])
def test_a_child_that_is_forked_during_a_load_can_load(step, count, tmp_path):
    """A load takes one lock for each node, and another for each weight."""
    busy, path = tmp_path / "busy.kiln", tmp_path / "small.kiln"
    weights = {f"w{i}": noise(256, 256, seed=i) for i in range(24)} if "w" in step else {}
    nodes = " ".join(f"x{i + 1} = {step.format(i)}" for i in range(count))
    tk.compile(model(f"g (float[n, 256] x0) => (float x{count}) {{ {nodes} }}", **weights)).save(busy)
    tk.compile(model("g (float[n] x) => (float y) { y = Neg(x) }")).save(path)
    assert in_a_new_process(children_that_fail, busy, path) == 0


def test_a_formula_is_saved_without_its_python():
    a = te.placeholder((te.var("n"),), name="a")
    program = te.build([a], [te.compute(a.shape, lambda i: a[i] * a[i] + 1)])
    assert b"lambda" not in pickle.dumps(program)
    assert_same(pickle.loads(pickle.dumps(program))(counting(5)).numpy(), counting(5) ** 2 + 1)


def test_a_cut_or_a_changed_byte_is_noticed():
    data = Path(__file__).with_name("version1_program.kiln").read_bytes()
    for position in range(1, len(data)):
        with pytest.raises(ValueError, match="is cut off"):
            tk.load(data[:position])
        with pytest.raises(ValueError, match="was altered" if position >= 16 else "the program's data"):
            tk.load(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])


def test_mistakes_are_named(original, path, tmp_path):
    with raises(FileNotFoundError, "expected a .kiln file"):
        tk.load(tmp_path / "missing.kiln")
    onnx.save(net(), tmp_path / "net.onnx")
    with raises(ValueError, "for an ONNX model, use compile"):
        tk.load(tmp_path / "net.onnx")
    with raises(TypeError, "expected a path or bytes, got int"):
        tk.load(3)
    with raises(ValueError, "threads is -1"):
        tk.load(path, threads=-1)
    with raises(ValueError, "not a serialised program"):
        tk.load(edited(path, code=b"\xc3"))
    with raises(ValueError, "'program' is not a well-formed"):
        tk.load(edited(path, program=b"\x0a\x7f"))
    with raises(ValueError, "unknown target 'sse9'"):
        original.save(path, target="sse9")
    with raises(FileNotFoundError, "its folder does not exist"):
        original.save(tmp_path / "missing" / "net.kiln")
