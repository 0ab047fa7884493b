"""Operators that an extension defines in C++. One build serves most of them."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_text import assert_same, counting, f32, run
from tensor_support import raises

import tensorkiln as tk
from tensorkiln.cpp_extension import load_inline

SOURCE = r"""
#include <atomic>
#include <thread>

using Descs = std::vector<tk::TensorDesc>;

tk::TensorDesc same(const tk::TensorDesc& x) { return x; }

void scale(tk::Tensor x, const tk::Attributes& attributes, tk::Tensor y) {
  const float factor = attributes.contains("by") ? attributes.at("by").as<float>() : 2;
  for (int64_t i = 0; i < x.numel(); ++i) y.data<float>()[i] = x.data<float>()[i] * factor;
}

std::atomic<int> calls_elsewhere;
int elsewhere() { return calls_elsewhere; }

TENSORKILN_EXTENSION(m) {
  m.def("elsewhere", elsewhere);
  m.def_op("local", "Scale", same, scale);
  m.def_op("local", "Unzip",
           [](tk::TensorDesc x) {
             TENSORKILN_CHECK(x.shape.size() == 1, "expected a vector");
             return std::pair{tk::TensorDesc{{(x.shape[0] + 1) / 2}, x.dtype},
                              tk::TensorDesc{{x.shape[0] / 2}, x.dtype}};
           },
           [](std::span<const tk::Tensor> in, std::span<tk::Tensor> out) {
             for (int k = 0; k < 2; ++k) out[k].copy_from(in[0].slice(0, k, in[0].size(0), 2));
           });
  m.def_op("local", "Counts", [](const auto& in) { return Descs{{{in.size()}, tk::int64}}; },
           [](const auto& in, auto& out, const auto&) {
             for (size_t k = 0; k < in.size(); ++k) out[0][k] = in[k].numel();
           });
  m.def_op("local", "Square",
           [](tk::TensorDesc a, tk::TensorDesc b) {
             TENSORKILN_CHECK(a.shape == b.shape, "the shapes differ");
             return tk::TensorDesc{{a.shape[0].value() * a.shape[0].value()}, a.dtype};
           },
           [](const tk::Tensor& a, const tk::Tensor&) {
             return a.broadcast_to({a.size(0), a.size(0)}).reshape({-1});
           });
  m.def_op("local", "Fail", same, [](tk::Tensor, tk::Tensor& y, const tk::Attributes& attributes) {
    const auto how = attributes.at("how").as<std::string>();
    if (how == "range") throw std::out_of_range("too far");
    if (how == "int") throw 3;
    if (how == "narrow") attributes.at("n").as<uint8_t>();
    if (how == "shape") y = tk::zeros({7});
  });
  m.def_op("local", "Unfit", same, [](tk::Tensor) {});
  m.def_op("local", "Invents", [](tk::TensorDesc) { return tk::TensorDesc{{tk::Dim("found")}}; }, scale);
  m.def_op("local", "Spread", same, [](tk::Tensor, tk::Tensor y) {
    tk::parallel_for(0, 50, 1, [caller = std::this_thread::get_id()](auto, auto) {
      calls_elsewhere += std::this_thread::get_id() != caller;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
    y.fill(0);
  });
}
"""


@pytest.fixture(scope="module", autouse=True)
def extension(tmp_path_factory):
    flags = ["-O0 -Wall -Wextra -Wshadow -Werror"]
    return load_inline(
        "operators", SOURCE, extra_cflags=flags, build_directory=tmp_path_factory.mktemp("build")
    )


def model(text, **constants):
    result = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19, "local" : 1]> {text}')
    result.graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in constants.items())
    return result


def test_one_compile_serves_every_size():
    text = """g (float[n] x) => (float y, float odd) {
        positive = Relu(x)
        even, odd = local.Unzip(positive)
        scaled = local.Scale<by = 0.5>(even)
        y = Neg(scaled)
    }"""
    program = tk.compile(model(text))
    assert "n // 2" in str(program.outputs["odd"].shape[0])
    for n in (0, 1, 6, 7):
        y, odd = run(program, x=counting(n))
        assert_same(y, -counting(n)[::2] / 2)
        assert_same(odd, counting(n)[1::2])


def test_any_number_of_inputs_and_constants():
    text = "g (int8[2,n] x) => (int64 y, float z) { y = local.Counts(x, w, x)\n z = local.Scale(w) }"
    y, z = run(model(text, w=f32([1, 2, 3])), x=np.zeros((2, 4), np.int8))
    assert (y.tolist(), z.tolist()) == ([8, 3, 8], [2, 4, 6])


def test_a_shape_function_that_needs_numbers_is_called_in_each_run():
    program = tk.compile(model("g (float[m] a, float[n] b) => (float y) { [sq] y = local.Square(a, b) }"))
    for n in (2, 3):
        assert_same(run(program, a=counting(n), b=counting(n))[0], np.tile(counting(n), n))
    with raises(ValueError, "Square: .*the shapes differ.*node 'sq'"):
        run(program, a=counting(2), b=counting(3))


def test_unaligned_memory_reaches_the_kernel_aligned():
    x, y = (np.frombuffer(bytearray(13), np.float32, offset=1) for _ in range(2))
    x[:] = [1, 2, 3]
    tk.compile(model("g (float[3] x) => (float y) { y = local.Scale(x) }")).run({"x": x}, out={"y": y})
    assert y.tolist() == [2, 4, 6]


@pytest.mark.parametrize(
    ("node", "kind", "message"),
    [
        ('Fail<how = "range">', IndexError, "Fail: too far"),
        ('Fail<how = "int">', RuntimeError, "not a std::exception"),
        ('Fail<how = "narrow", n = 256>', OverflowError, "256, which does not fit"),
        ('Fail<how = "shape">', ValueError, r"the kernel gives f32\[7\] for output 0"),
        ("Unfit", TypeError, "parameters do not fit"),
        ("Unzip", ValueError, "the output output1 is missing"),
        ("Square", ValueError, "the input input1 is missing"),
        ("Invents", ValueError, "no input has a size named 'found'"),
        ("Spread<by = 1>", NotImplementedError, "the attribute 'by'"),
    ],
)
def test_failures_name_the_node(node, kind, message):
    with raises(kind, f"{message}.*node 'mine'"):
        run(model(f"g (float[n] x) => (float y) {{ [mine] y = local.{node}(x) }}"), x=counting(3))


def test_a_shape_function_refuses_at_compile_time():
    with raises(ValueError, r"Unzip: .*expected a vector.*f32\[n, 2\]"):
        tk.compile(model("g (float[n,2] x) => (float a, float b) { a, b = local.Unzip(x) }"))


def test_a_kernel_keeps_to_the_programs_threads(extension):
    source, before = model("g (float[1] x) => (float y) { y = local.Spread(x) }"), extension.elsewhere()
    run(tk.compile(source, threads=1), x=counting(1))
    assert extension.elsewhere() == before


def test_eagerly_and_under_jit():
    x = tk.tensor([1.0, 2.0, 3.0], dtype=tk.float32)
    assert tk.op("Scale", x, by=3, domain="local").tolist() == [3, 6, 9]
    assert [part.tolist() for part in tk.op("local.Unzip", x)] == [[1, 3], [2]]
    assert tk.op("Square", x[:2], x[:2]).tolist() == [1, 2, 1, 2]
    assert (
        tk.op("Counts", x, x[::2]).tolist()
        == tk.jit(lambda a: tk.op("Counts", a, a[::2]))(x).tolist()
        == [3, 2]
    )
    with raises(IndexError, "Fail: too far"):
        tk.op("Fail", x, how="range")
    assert tk.jit(lambda a: tk.op("Scale", a + 1) - 1)(x).tolist() == [3, 5, 7]


def fill_with(value, directory):
    source = f"""TENSORKILN_EXTENSION(m) {{
      m.def_op("local", "Fill", [](tk::TensorDesc) {{ return tk::TensorDesc{{{{{value}}}}}; }},
               [](tk::Tensor, tk::Tensor y) {{ y.fill({value}); }});
    }}"""
    return load_inline("fill", source, extra_cflags=["-O0"], build_directory=directory).__file__


def test_defining_again_affects_only_later_compiles(tmp_path):
    source, x = model("g (float[1] x) => (float y) { y = local.Fill(x) }"), counting(1)
    first = fill_with(1, tmp_path)
    old = tk.compile(source)
    assert tk.op("Fill", x).tolist() == [1]
    second = fill_with(2, tmp_path)
    assert (old(x).tolist(), tk.compile(source)(x).tolist(), tk.op("Fill", x).tolist()) == (
        [1],
        [2, 2],
        [2, 2],
    )

    path = shutil.copy(first, tmp_path / "rebuilt.so")
    tk.load_extension(path)
    assert tk.compile(source)(x).tolist() == [1]
    path.unlink()
    with raises(RuntimeError, "has changed since"):
        tk.load_extension(shutil.copy(second, path))


def test_a_saved_graph_needs_its_extension(extension, tmp_path):
    tk.Graph.from_onnx(model("g (float[n] x) => (float y) { y = local.Scale<by = 4>(x) }")).save(
        tmp_path / "m.kiln"
    )
    script = f"""
import tensorkiln as tk
try:
    tk.compile({str(tmp_path / "m.kiln")!r})
except tk.Error as error:
    print(error)
tk.load_extension({extension.__file__!r})
print(tk.compile({str(tmp_path / "m.kiln")!r})(tk.ones(2, dtype=tk.float32)).tolist())
"""
    refusal, result = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "local.Scale" in refusal
    assert result == "[4.0, 4.0]"


def test_load_extension_refuses_what_is_not_one(tmp_path):
    with raises(FileNotFoundError, r"absent\.so"):
        tk.load_extension(tmp_path / "absent.so")
    with raises(ValueError, "does not say what it offers"):
        tk.load_extension(__file__)
