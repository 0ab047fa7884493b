"""`tensorkiln.ort`, beside the ONNX Runtime that it stands in for."""

import pickle
import queue
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import tensorkiln as tk
import tensorkiln.ort as ort
from tensorkiln.ort import _providers

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def parse(graph, header="ir_version: 9"):
    return onnx.parser.parse_model(f'<{header}, opset_import: ["": 18]>{graph}').SerializeToString()


MODEL = parse("""
    g (float[n, 2] x, int64[n] i, float[2] w) => (float[n, 2] y, int64[n] j, float z) <float[2] w = {2, -3}> {
        p = Mul(x, w)
        y = Relu(p)
        j = Identity(i)
        z = ReduceSum<keepdims = 0>(p)
    }""")
X, I = np.array([[1, 2], [-3, -4], [5, 6]], np.float32), np.array([7, 8, 9])  # noqa: E741
FEED = {"x": X, "i": I}


def same(use):
    """Checks that `use` gives the same with either module, and returns that."""
    ours, theirs = use(ort), use(onnxruntime)
    np.testing.assert_equal(ours, theirs)
    if isinstance(theirs, list):
        assert [
            (type(x), getattr(x, "dtype", None), np.shape(x)) for x in ours if not isinstance(x, list)
        ] == [(type(x), getattr(x, "dtype", None), np.shape(x)) for x in theirs if not isinstance(x, list)]
    return ours


def ports(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(port.name, port.type, port.shape, str(port)) for port in each] for each in lists]


@pytest.mark.parametrize(
    "graph",
    [
        "(float[n, 4] x) => (float[m, k] y) { y = Relu(x) }",
        "(float[n, 4] x) => (float[?, ?] y) { y = Relu(x) }",
        "(float[?, 4] x) => (float[] y) { y = Relu(x) }",
        "(float[-1, 4] x) => (float[-1, 4] y) { y = Relu(x) }",
        '(float["?", 4] x) => (float["?", 4] y) { y = Relu(x) }',
        '(float["a + b", 4] x) => (float["a + b", 4] y) { y = Relu(x) }',
        "(float[] x) => (float[] y) { y = Relu(x) }",
        "(float[] x) => (float[a, 3] y) { y = Relu(x) }",
        "(float[n, 4] x) => (float[1, 4] y) { y = Relu(x) }",
        "(float[n, 4] x) => (float[n, 5] y) { y = Relu(x) }",
        "(float[n, 4] x) => (float[q] y) { y = Relu(x) }",
        "(float[n, 4] x) => (float[?, ?] y) { y = Concat<axis = 0>(x, x) }",
        "(float[n, 4] x) => (int64[?, ?] y) { y = NonZero(x) }",
        "(float[n, 4] x) => (y, y, x) { y = Relu(x) }",
        "(float[0, 4] x, double unused) => (float[0, 4] y) { y = Relu(x) }",
        "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }",
        *(
            f"({kind}[n] x) => ({kind}[n] y) {{ y = Identity(x) }}"
            for kind in ("double", "float16", "bfloat16", "bool", "uint8", "int16", "int32", "uint64")
        ),
    ],
)
def test_ports(graph):
    same(lambda module: ports(module.InferenceSession(parse(f"g {graph}"))))


def test_an_old_model_lists_its_initializers_as_inputs():
    model = parse(
        "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }", "ir_version: 3"
    )
    same(lambda module: ports(module.InferenceSession(model)))


@pytest.mark.parametrize("filled", [False, True])
def test_metadata(filled):
    model = onnx.load_from_string(MODEL)
    if filled:
        model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
        model.doc_string, model.graph.doc_string = "modèle", "graph"
        onnx.helper.set_model_props(model, {"names": "{0: 'cat'}"})
    fields = [name for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]

    def read(module):
        metadata = module.InferenceSession(model.SerializeToString()).get_modelmeta()
        return {name: getattr(metadata, name) for name in fields}

    assert same(read)["graph_name"] == "g"


@pytest.mark.parametrize("names", [None, [], ["z", "y"], ("j",), ["y", "y"]])
def test_outputs_by_name(names):
    results = same(lambda module: module.InferenceSession(MODEL).run(output_names=names, input_feed=FEED))
    assert all(result.flags.writeable and not np.shares_memory(result, I) for result in results)


@pytest.mark.parametrize(
    "feed",
    [
        {"x": [[1, 2]], "i": [1]},
        {"x": [np.ones(2)], "i": [1.5]},
        {"x": np.asfortranarray(X), "i": I[::-1]},
        {"x": X[:0], "i": I[:0]},
        {"x": X, "i": I[:1]},  # A name does not tie sizes that no operator ties.
        FEED | {"w": X[0]},
        FEED | {"token_type_ids": None},
    ],
)
def test_inputs(feed):
    same(lambda module: module.InferenceSession(MODEL).run(None, feed))


@pytest.mark.parametrize(
    ("names", "feed", "error", "message"),
    [
        (None, {"x": X}, ValueError, "'i'"),
        (None, FEED | {"q": I}, ValueError, "'q'"),
        (None, FEED | {"x": X.astype(float)}, TypeError, "'x'"),
        (None, FEED | {"x": X[0]}, ValueError, "'x'"),
        (None, FEED | {"x": [[1, 2], [3]]}, ValueError, "input 'x'"),
        (["q"], FEED, ValueError, "no output 'q'"),
        ("y", FEED, TypeError, "list of names"),
    ],
)
def test_what_it_refuses_is_refused(names, feed, error, message):
    with pytest.raises(Exception):  # noqa: B017
        onnxruntime.InferenceSession(MODEL).run(names, feed)
    with pytest.raises(error, match=message) as raised:
        ort.InferenceSession(MODEL).run(names, feed)
    assert isinstance(raised.value, tk.Error)


def test_sources(tmp_path):
    path, model = tmp_path / "modèle.onnx", onnx.load_from_string(MODEL)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(X[1], "w"))
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    for source in (path, str(path)):
        same(lambda module, source=source: module.InferenceSession(source).run(None, FEED))
    with pytest.raises(FileNotFoundError, match="absent"):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="cut off"):
        ort.InferenceSession(MODEL[:-9])
    with pytest.raises(TypeError, match="got int"):
        ort.InferenceSession(3)


def test_a_session_pickles_and_opens_a_kiln_file(tmp_path):
    session = ort.InferenceSession(MODEL)
    session.program.save(tmp_path / "model.kiln")
    for other in (pickle.loads(pickle.dumps(session)), ort.InferenceSession(tmp_path / "model.kiln")):
        assert ports(other)[:2] == ports(session)[:2]
        np.testing.assert_equal(other.run(None, {"x": X.tolist(), "i": I}), session.run(None, FEED))


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_every_attribute_with_its_default(kind):
    ours, theirs = getattr(ort, kind)(), getattr(onnxruntime, kind)()
    for name in dir(theirs):
        if not name.startswith("_") and not callable(value := getattr(theirs, name)):
            assert getattr(ours, name) == getattr(value, "value", value)
    with pytest.raises(AttributeError):
        ours.intra_op_threads = 1


@pytest.mark.parametrize("kind", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums(kind):
    same(lambda module: {name: int(value) for name, value in getattr(module, kind).__members__.items()})


@pytest.mark.filterwarnings("error")
def test_usual_options():
    def use(module):
        options = module.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_free_dimension_override_by_name("n", 3)
        options.add_free_dimension_override_by_name("absent", 4)
        session = module.InferenceSession(MODEL, sess_options=options, providers=[CPU])
        with pytest.raises(Exception, match=r"x\b"):
            session.run(None, {"x": X[:2], "i": I})
        entry = session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning")
        return ports(session), session.run(None, FEED, module.RunOptions()), entry

    same(use)


def test_options_that_would_have_an_effect_are_not_ignored_in_silence():
    options = ort.SessionOptions()
    with pytest.warns(UserWarning, match="set_denormal_as_zero"):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(NotImplementedError, match="custom_op"):
        options.register_custom_ops_library("ops.so")
    with pytest.warns(UserWarning, match="optimized_model_filepath"):
        ort.InferenceSession(MODEL, ort.SessionOptions(optimized_model_filepath="optimised.onnx"))
    with pytest.warns(UserWarning, match="use_tf32"):
        ort.InferenceSession(MODEL, providers=[(CPU, {"use_tf32": 1})])
    with pytest.warns(UserWarning, match="read_config_from_model"):
        ort.InferenceSession(MODEL, read_config_from_model=1)
    with pytest.raises(TypeError, match="onnxruntime"):
        ort.InferenceSession(MODEL, onnxruntime.SessionOptions())
    with pytest.raises(RuntimeError, match="terminate"):
        ort.InferenceSession(MODEL).run(None, FEED, ort.RunOptions(terminate=True))


@pytest.mark.parametrize(
    ("arguments", "warns"),
    [
        ({"providers": []}, False),
        ({"providers": (CPU,)}, False),
        ({"providers": [(CPU, {"arena_extend_strategy": 1})]}, False),
        ({"providers": [CPU], "provider_options": [{}]}, False),
        ({"providers": [CPU], "provider_options": []}, False),
        ({"providers": ["CoreMLExecutionProvider", CPU]}, True),
        ({"providers": [("TensorrtExecutionProvider", {"device_id": 0})]}, True),
        ({"providers": ["Misspelt"]}, True),
    ],
)
def test_providers(arguments, warns, recwarn):
    def use(module):
        recwarn.clear()
        session = module.InferenceSession(MODEL, **arguments)
        return session.get_providers(), session.get_provider_options(), bool(recwarn), session.run(None, FEED)

    assert same(use)[2] == warns


def test_malformed_providers():
    assert ort.InferenceSession(MODEL, providers=CPU).get_providers() == [CPU]
    with pytest.raises(ValueError, match="got 3"):
        ort.InferenceSession(MODEL, providers=[3])
    with pytest.raises(ValueError, match="1 providers and 2"):
        ort.InferenceSession(MODEL, None, [CPU], [{}, {}])


def test_the_gpu_provider(accelerator, monkeypatch):
    monkeypatch.setitem(_providers._DEVICE_TYPES, CUDA, accelerator.type)
    assert (ort.get_available_providers(), ort.get_device()) == ([CUDA, CPU], "GPU")
    session = ort.InferenceSession(MODEL, providers=ort.get_available_providers())
    assert session.get_providers() == [CUDA, CPU]
    np.testing.assert_equal(session.run(None, FEED), onnxruntime.InferenceSession(MODEL).run(None, FEED))
    assert session.run_with_ort_values(["y"], FEED)[0].device_name() == accelerator.type
    with pytest.warns(UserWarning, match="runs on the CPU"):
        session.set_providers([(CUDA, {"device_id": 99})])
    assert session.get_providers() == [CPU]
    session.disable_fallback()
    with pytest.raises(ValueError, match="99"):
        session.set_providers([(CUDA, {"device_id": 99})])


def test_ort_values():
    def use(module):
        array = X.copy()
        x = module.OrtValue.ortvalue_from_numpy(array)
        x.update_inplace(X + 1)
        feed = {"x": x, "i": module.OrtValue.ortvalue_from_numpy(I, "cpu", 0)}
        session = module.InferenceSession(MODEL)
        facts = [
            (
                y.numpy().copy(),
                y.shape(),
                y.data_type(),
                y.device_name(),
                y.is_tensor(),
                y.tensor_size_in_bytes(),
            )
            for y in session.run_with_ort_values(None, feed)
        ]
        return array, x.data_ptr() == array.ctypes.data, facts, session.run(None, feed)

    same(use)


def test_io_binding():
    def use(module):
        session = module.InferenceSession(MODEL)
        x, z = X.copy(), np.zeros((), np.float32)
        y = module.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_cpu_input("i", I)
        binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
        binding.bind_output("j")
        binding.bind_ortvalue_output("y", y)
        x += 1
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        results = (
            z,
            y.numpy().copy(),
            binding.copy_outputs_to_cpu(),
            [v.shape() for v in binding.get_outputs()],
        )
        binding.bind_ortvalue_output("y", module.OrtValue.ortvalue_from_shape_and_type([4, 2], np.float32))
        with pytest.raises(Exception, match=r"4, ?2"):
            session.run_with_iobinding(binding)
        return results

    same(use)


def test_run_async():
    session, answers = ort.InferenceSession(MODEL), queue.Queue()
    session.run_async(["y"], FEED, lambda *answer: answers.put(answer), "mine")
    np.testing.assert_equal(answers.get(timeout=60), (session.run(["y"], FEED), "mine", ""))
    session.run_async(["q"], FEED, lambda *answer: answers.put(answer), None)
    results, _, message = answers.get(timeout=60)
    assert results == [] and "no output 'q'" in message


def test_it_loads_no_other_framework():
    script = """if True:
        import sys, tensorkiln.ort as ort
        ort.InferenceSession(sys.stdin.buffer.read()).run(None, {"x": [[1, 2]], "i": [3]})
        print(*{"torch", "onnx", "onnxruntime", "ray"} & set(sys.modules), end="")"""
    assert subprocess.check_output([sys.executable, "-c", script], input=MODEL) == b""
