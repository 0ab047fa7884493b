"""What other packages use of ONNX Runtime beyond running a session, and standing in for it."""

import json
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_text import assert_same, f32, model

import tensorkiln as tk
from tensorkiln import ort
from tensorkiln.ort._settings import settings
from tensorkiln.ort.capi import onnxruntime_pybind11_state as errors

ADD = model("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=f32([1, 2]))
X = f32([10, 20])


def test_errors_are_of_both_kinds(tmp_path):
    session = ort.InferenceSession(ADD.SerializeToString())
    for call, theirs, ours in [
        (lambda: session.run(None, {"x": X[:1]}), errors.InvalidArgument, ValueError),
        (lambda: session.run(None, {"x": X.astype(int)}), errors.InvalidArgument, TypeError),
        (lambda: session.run(["z"], {"x": X}), errors.InvalidArgument, ValueError),
        (lambda: ort.InferenceSession(tmp_path / "none.onnx"), errors.NoSuchFile, FileNotFoundError),
        (lambda: ort.InferenceSession(b"text"), errors.InvalidProtobuf, ValueError),
    ]:
        with pytest.raises(theirs) as caught:
            call()
        for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
            assert all(isinstance(error, kind) for kind in (theirs, ours, tk.Error))
            assert isinstance(error, getattr(onnxruntime.capi.onnxruntime_pybind11_state, theirs.__name__))


def test_an_added_initializer_stands_for_a_file_that_is_missing(tmp_path):
    source = onnx.ModelProto.FromString(ADD.SerializeToString())
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    (tmp_path / "w").unlink()
    options = ort.SessionOptions()
    options.add_external_initializers(["w"], [ort.OrtValue.ortvalue_from_numpy(f32([5, 6]))])
    assert_same(ort.InferenceSession(tmp_path / "m.onnx", options).run(None, {"x": X})[0], f32([15, 26]))
    options = ort.SessionOptions()
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(f32([5])))
    with pytest.raises(ValueError, match=r"'w' is f32\[2\], but the one that was added is f32\[1\]"):
        ort.InferenceSession(ADD.SerializeToString(), options)


def test_a_seed_repeats_a_sessions_draws(monkeypatch):
    monkeypatch.setattr(settings, "seed", None)
    source = model(
        "g () => (float[4] a, float[4] b) "
        "{ a = RandomNormal<shape = [4]>()  b = RandomNormal<shape = [4]>() }"
    )

    def draws(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(source.SerializeToString())
        return [tuple(x) for _ in range(2) for x in session.run(None, {})]

    assert draws(5) == draws(5) != draws(99)
    assert len(set(draws(5))) == 4


def test_a_profile_is_written(tmp_path):
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = ort.InferenceSession(ADD.SerializeToString(), options)
    for _ in range(2):
        assert_same(session.run(None, {"x": X})[0], f32([11, 22]))
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [e["name"] for e in events] == ["session_initialization", *["y_kernel_time", "model_run"] * 2]
    assert session.end_profiling() == ""


def test_values_take_onnxs_numbers_for_types():
    bits = np.array([0x3F80], np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    assert (value.element_type(), value.data_type(), value.numpy().tolist()) == (16, "tensor(bfloat16)", [1])
    assert (
        ort.OrtValue.ortvalue_from_shape_and_type([2], onnx.TensorProto.INT32).data_type() == "tensor(int32)"
    )


def run_script(tmp_path, text, *options, has_real=True):
    onnx.save(ADD, tmp_path / "add.onnx")
    onnx.save(
        model("g (string[1] x) => (string[1] y) { y = StringConcat(x, x) }", opset=20),
        tmp_path / "refused.onnx",
    )
    (tmp_path / "script.py").write_text(textwrap.dedent(text))
    command = ["-m", "tensorkiln.ort", *options, "script.py", "--precision", "-m"]
    if not has_real:
        (tmp_path / "packages").mkdir()
        for entry in Path(np.__file__).parent.parent.iterdir():
            if not entry.name.startswith("onnx"):
                (tmp_path / "packages" / entry.name).symlink_to(entry)
        (tmp_path / "tensorkiln").symlink_to(Path(tk.__file__).parent)
        start = "import runpy, sys; sys.path.append('packages'); "
        start += "runpy.run_module('tensorkiln.ort', run_name='__main__')"
        command = ["-S", "-c", start, *command[2:]]
    done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("has_real", [False, True])
def test_a_script_gets_our_sessions(tmp_path, has_real):
    script = """
        import importlib.metadata, importlib.util, sys
        import numpy as np
        import onnxruntime as rt
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

        assert __name__ == "__main__" and sys.argv == ["script.py", "--precision", "-m"]
        assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime")
        assert InferenceSession is rt.InferenceSession
        session = rt.InferenceSession("add.onnx")
        try:
            session.run(None, {"x": np.ones(3, "f")})
        except InvalidArgument:
            print(type(session.program).__module__, session.run(None, {"x": np.ones(2, "f")})[0])
    """
    assert run_script(tmp_path, script, has_real=has_real).stdout == "tensorkiln [2. 3.]\n"


REFUSED = """
    import numpy as np, onnxruntime
    try:
        session = onnxruntime.InferenceSession("refused.onnx")
        results = [session.run(None, {"x": np.array(["ab"], object)})[0][0] for _ in range(2)]
        print(session.get_inputs()[0].type, results)
    except NotImplementedError as error:
        print(error)
"""


def test_a_refused_model_opens_in_the_real_package_with_one_warning(tmp_path):
    done = run_script(tmp_path, REFUSED)
    assert done.stdout == "tensor(string) ['abab', 'abab']\n"
    assert done.stderr.count("runs in ONNX Runtime, since") == 1
    assert "StringConcat" in done.stderr


@pytest.mark.parametrize(("options", "has_real"), [(["--no-fallback"], True), ([], False)])
def test_with_nothing_to_fall_back_on_it_is_an_error(tmp_path, options, has_real):
    assert (
        "unsupported operator: StringConcat"
        in run_script(tmp_path, REFUSED, *options, has_real=has_real).stdout
    )


def test_the_real_packages_tools_still_work(tmp_path):
    script = """
        import numpy as np, onnx, onnxruntime
        from onnxruntime.quantization import quantize_static
        from onnxruntime.quantization.shape_inference import quant_pre_process

        class Samples:
            left = [None, {"x": np.float32([0, 9])}]
            def get_next(self):
                return self.left.pop()

        quant_pre_process("add.onnx", "tidy.onnx", skip_symbolic_shape=True)
        quantize_static("tidy.onnx", "small.onnx", Samples(), op_types_to_quantize=["Add"])
        print(onnxruntime.InferenceSession("small.onnx").run(None, {"x": np.float32([3, 4])})[0].round())
    """
    assert run_script(tmp_path, script, "--no-fallback").stdout == "[4. 6.]\n"
