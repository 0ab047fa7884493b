"""The command line's inputs: from files as people save them, or made up."""

import pickle
import random
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array
from small_models import TABLE, embedding, noise, parse

A, B = noise(2, 3, seed=1), noise(2, 3, seed=2)


def save_difference(first="a"):
    model = parse("g (float[n, 3] a, float[n, 3] b) => (float[n, 3] y) { y = Sub(a, b) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = first
    onnx.save(model, "sub.onnx")


@pytest.fixture(autouse=True)
def files(cli):
    save_difference()
    Path("lr=0.1").mkdir()
    for name, array in {
        "a": A,
        "b": B,
        "lr=0.1/a": A,
        "first": A,
        "fortran": np.asfortranarray(A),
        "big": A.astype(">f4"),
        "doubles": A.astype(float),
        "row": A[0],
        "wide": noise(2, 4),
        "words": np.array(["a"]),
        "objects": np.array([{}]),
    }.items():
        np.save(name, array)
    np.savez("both", b=B, a=A)
    np.savez_compressed("compressed", b=np.asfortranarray(B.astype(">f4")), a=A)
    np.savez("positional", A, B)
    np.savez("single", anything=A)
    np.savez("extra", a=A, b=B, settings=np.array([{}]))
    np.savez("misspelt", a=A, B=B)
    onnx.save_tensor(from_array(A, "a"), "named.pb")
    onnx.save_tensor(from_array(A, "other"), "other.pb")
    onnx.save_tensor(from_array(A), "input_0.pb")
    onnx.save_tensor(onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, B.shape, B.ravel()), "input_1.pb")
    onnx.save_tensor(from_array(np.array(["a"], object)), "strings.pb")
    for name in "a.npy", "both.npz", "named.pb":
        Path(f"short_{name}").write_bytes(Path(name).read_bytes()[:-8])
    for name in "empty.npy", "empty.pb":
        Path(name).touch()
    Path("pickle.npy").write_bytes(pickle.dumps(A))
    with zipfile.ZipFile("checkpoint.pt", "w") as archive:
        archive.writestr("data.pkl", pickle.dumps(A))


def result(cli, model, *arguments):
    cli(f"run {model} -o out.npz", *(word for argument in arguments for word in ("-i", argument)))
    return np.load("out.npz")["y"]


@pytest.mark.parametrize(
    "arguments",
    [
        "a=a.npy b=b.npy",
        "b.npy a.npy",
        "b=b.npy first.npy",
        "a=fortran.npy b.npy",
        "a=big.npy b.npy",
        "a=lr=0.1/a.npy b.npy",
        "lr=0.1/a.npy b.npy",
        "a=~/a.npy b.npy",
        "both.npz",
        "compressed.npz",
        "positional.npz",
        "extra.npz",
        "a=both.npz b=extra.npz",
        "a=single.npz b.npy",
        "b.npy named.pb",
        "a=other.pb b.npy",
        "input_0.pb input_1.pb",
    ],
)
def test_files_give_the_same_result(cli, arguments, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.testing.assert_array_equal(result(cli, "sub.onnx", *arguments.split()), A - B)


@pytest.mark.parametrize("name", ["k=v", "=", "scope/input:0", "a b", "../é", "x.npy", "arr_1"])
def test_an_input_may_have_any_name(cli, name):
    save_difference(name)
    np.savez("odd.npz", **{name: A})
    onnx.save_tensor(from_array(A, name), "odd.pb")
    for argument in f"{name}=a.npy", f"{name}=lr=0.1/a.npy", "odd.npz", "odd.pb":
        np.testing.assert_array_equal(result(cli, "sub.onnx", argument, "b.npy"), A - B)
    assert cli.json("run sub.onnx --shape", f"{name}=5x3")["outputs"]["y"]["shape"] == [5, 3]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_the_types_of_ml_dtypes(cli, name):
    x = np.array([1, -2, 3]).astype(getattr(ml_dtypes, name))
    model = parse("g (float[3] x) => (float[3] y) { y = Identity(x) }")
    model.graph.input[0].type.tensor_type.elem_type = from_array(x).data_type
    onnx.save(model, "same.onnx")
    np.save("x", x)
    np.savez("x", x=x)
    onnx.save_tensor(from_array(x), "x.pb")
    for file in "x.npy", "x.npz", "x.pb":
        assert result(cli, "same.onnx", file).tolist() == [1, -2, 3]
    Path("out.npz").rename("saved.npz")
    assert result(cli, "same.onnx", "x=saved.npz").tolist() == [1, -2, 3]
    np.save("inexact", np.float32([1.001, 2, 3]))
    assert f"float32, expected {name}" in cli.error("run same.onnx -i inexact.npy")


def test_a_file_named_like_one_input_does_not_go_to_another_by_position(cli):
    np.save("test_a", A)
    np.save("test_b", B)
    np.testing.assert_array_equal(result(cli, "sub.onnx", "test_a.npy", "test_b.npy"), A - B)
    assert "named like 'b'" in cli.error("run sub.onnx -i test_b.npy -i test_a.npy")


def test_a_made_up_cache_is_empty_so_that_the_mask_fits(cli):
    model = """g (float[n, 2, old, 4] past_key, float[n, new] x, float[n, all] mask) => (float[n, all] y) {
        axes = Constant<value_ints = [1, 3]>()
        seen = ReduceSum<keepdims = 0>(past_key, axes)
        both = Concat<axis = 1>(seen, x)
        y = Mul(both, mask)
    }"""
    onnx.save(parse(model), "decoder.onnx")
    assert cli.json("run decoder.onnx")["outputs"]["y"]["shape"] == [1, 16]


def test_a_default_is_not_made_up_but_may_be_given(cli):
    onnx.save(parse("g (float[2, 3] a, float[2, 3] b) => (float[2, 3] y) { y = Sub(a, b) }", b=A), "b.onnx")
    assert not result(cli, "b.onnx", "first.npy").any()
    np.testing.assert_array_equal(result(cli, "b.onnx", "both.npz"), A - B)


def test_made_up_inputs_are_announced_and_take_their_sizes_from_the_others(cli):
    onnx.save(embedding(), "embedding.onnx")
    out = cli("run embedding.onnx")
    assert "made up input 'input_ids': int64[1, 16], zeros" in out
    assert "made up input 'attention_mask': int64[1, 16], ones" in out
    assert "'attention_mask': int64[4, 7]" in cli("run embedding.onnx --shape input_ids=4,7")
    np.save("input_ids", ids := np.array([[1, 2, 9], [0, 5, 5]]))
    np.testing.assert_array_equal(result(cli, "embedding.onnx", "input_ids.npy"), TABLE[ids])
    assert result(cli, "sub.onnx").all()  # Two inputs do not get the same numbers.


def test_an_input_with_no_shape_needs_one(cli):
    onnx.save(parse("g (float[] x) => (float[] y) { y = Neg(x) }"), "any.onnx")
    assert "--shape" in cli.error("run any.onnx")
    assert cli.json("run any.onnx --shape x=2,5")["outputs"]["y"]["shape"] == [2, 5]
    np.testing.assert_array_equal(result(cli, "any.onnx", "a.npy"), -A)


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        ("A=a.npy", "no input named 'A' (from 'a.npy'); its inputs are 'a', 'b'"),
        ("misspelt.npz", "no input named 'B' (from 'misspelt.npz')"),
        ("other.pb", "no input named 'other'"),
        ("first.npy", "cannot tell which input 'first.npy' is for"),
        ("b=misspelt.npz", "input 'b': 'misspelt.npz' has no array of that name, but 'a', 'B'"),
        ("both.npz -i a=b.npy", "input 'a' is given twice"),
        ("a=doubles.npy", "input 'a' has dtype float64, expected float32"),
        ("a=words.npy", "input 'a'"),
        ("a=row.npy", "input 'a' has rank 1"),
        ("a=wide.npy", "input 'a' has shape [2, 4], expected [n, 3]"),
        ("a=absent.npy", "input 'a': cannot read 'absent.npy': No such file"),
        ("a=", "expected FILE or NAME=FILE"),
        ("a=.", "Is a directory"),
        ("a=sub.onnx", "'sub.onnx' is not a .npy, .npz or .pb file"),
        ("a=pickle.npy", "'pickle.npy' is not a .npy, .npz or .pb file"),
        ("a=objects.npy", "'objects.npy' is not a .npy file of numbers"),
        ("checkpoint.pt", "a zip archive with no .npy files"),
        ("a=strings.pb", "string"),
        ("a=empty.npy", "'empty.npy' is empty"),
        ("a=empty.pb", "'empty.pb' is empty"),
        ("a=short_a.npy", "'short_a.npy' is not a .npy file"),
        ("short_both.npz", "'short_both.npz' is cut off"),
        ("short_named.pb", "'short_named.pb' is cut off"),
    ],
)
def test_a_mistake_is_one_line(cli, arguments, part):
    assert part in cli.error(f"run sub.onnx -i {arguments}")


@pytest.mark.parametrize("file", ["a.npy", "compressed.npz", "named.pb"])
def test_a_damaged_file_runs_or_is_one_line(cli, file):
    choose, whole = random.Random(0), Path(file).read_bytes()
    for _ in range(60):
        content = bytearray(whole)
        content[choose.randrange(len(content))] = choose.randrange(256)
        Path(file).write_bytes(content)
        status, _, err = cli.attempt(f"run sub.onnx -i {file}")
        assert (status, err.count("tensorkiln: error: ")) in [(0, 0), (1, 1)]
