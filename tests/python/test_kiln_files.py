"""The .kiln file itself: its layout, its manifest, damage to it, and failures while it is written."""

import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kiln_outsider import edit_manifest, file_of, manifest_of, sections_of
from onnx_text import assert_close, assert_same, counting, model, run

import tensorkiln as tk


def small_graph():
    text = """net (float[n,4] x) => (float y) {
        [fc] product = MatMul(x, w)
        [act] positive = LeakyRelu<alpha = 0.5>(product)
        [join] y = Concat<axis = 0>(positive, product, bias)
    }"""
    source = model(text, w=counting(4, 3) - 5, bias=counting(1, 3))
    source.metadata_props.add(key="author", value="Zoë")
    return tk.Graph.from_onnx(source)


@pytest.fixture
def path(tmp_path):
    small_graph().save(tmp_path / "net.kiln")
    return tmp_path / "net.kiln"


def assert_works(source):
    product = counting(2, 4) @ (counting(4, 3) - 5)
    expected = np.concatenate([np.maximum(product, product / 2), product, counting(1, 3)])
    assert_same(run(source, x=counting(2, 4))[0], expected)


def test_googles_library_reads_the_manifest(path):
    graph = manifest_of(path)
    assert (graph.name, list(graph.outputs), dict(graph.metadata)) == ("net", ["y"], {"author": "Zoë"})
    assert [(node.name, node.type, node.version) for node in graph.nodes] == [
        ("fc", "MatMul", 19),
        ("act", "LeakyRelu", 19),
        ("join", "Concat", 19),
    ]
    assert [(a.name, a.real) for a in graph.nodes[1].attributes] == [("alpha", 0.5)]
    product = graph.nodes[0].outputs[0]
    assert (product.name, product.dtype) == ("product", "float32")
    assert [size.name or size.value for size in product.shape] == ["n", 3]
    (rows,) = graph.nodes[2].outputs[0].shape[0].formula.sums
    assert (rows.constant, rows.terms[0].coefficient, rows.terms[0].factors[0].name) == (1, 2, "n")

    weights = sections_of(path.read_bytes())["weights"]
    constants = {c.desc.name: weights[c.offset : c.offset + c.size] for c in graph.constants}
    assert constants == {"w": (counting(4, 3) - 5).tobytes(), "bias": counting(1, 3).tobytes()}
    assert [c.offset % 64 for c in graph.constants] == [0, 0]


def test_the_documented_layout_gives_the_same_bytes(path):
    assert file_of(sections_of(path.read_bytes())) == path.read_bytes()


def test_a_manifest_that_googles_library_wrote_is_read(path):
    edit_manifest(path, lambda graph: setattr(graph, "name", "renamed"))
    assert tk.Graph.load(path).name == "renamed"
    assert_works(tk.Graph.load(path))


def test_compile_takes_the_file(path):
    assert_works(path)
    assert tk.compile(path).metadata == {"author": "Zoë"}


def test_sections_and_fields_from_a_later_release_are_skipped(path):
    sections = sections_of(path.read_bytes())
    path.write_bytes(
        file_of({**sections, "manifest": sections["manifest"] + b"\xf8\x07\x01", "code": b"\xc3"})
    )
    assert_works(tk.Graph.load(path))


def test_a_file_of_format_version_1_still_opens():
    """It has a custom operator, Cube, that this process has not defined."""
    program = tk.compile(tk.Graph.load(Path(__file__).with_name("version1.kiln")))
    x = counting(3, 4) / 8 - 1
    hidden = 0.5 * (x @ counting(4, 2)) ** 3
    assert_close(run(program, x=x)[0], np.where(hidden > 0, hidden, hidden / 4))


def test_saving_removes_what_a_killed_save_left_in_the_folder(path):
    abandoned, locked, recent = (path.with_name(f".tensorkiln-elsewhere-{i}.tmp") for i in range(3))
    for file in abandoned, locked, recent:
        file.write_bytes(b"half")
    for file in abandoned, locked:
        os.utime(file, (1, 1))
    with locked.open("rb") as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        tk.Graph.load(path).save(path)
    assert set(path.parent.iterdir()) == {path, locked, recent}


def test_a_file_cut_off_anywhere_says_so(path):
    data = path.read_bytes()
    for size in range(1, len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(ValueError, match=rf"net\.kiln' is cut off: it has {size} bytes"):
            tk.Graph.load(path)


def test_a_change_to_any_byte_is_noticed(path):
    data = path.read_bytes()
    for position in range(len(data)):
        path.write_bytes(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
        with pytest.raises(ValueError, match="was altered" if position >= 16 else r"net\.kiln' "):
            tk.Graph.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "is empty; expected a .kiln file"),
        (lambda data: b"<html>", "is not a .kiln file"),
        (lambda data: model("g (float x) => (float x) {}").SerializeToString(), "for an ONNX model, use"),
        (lambda data: data + b"\n", "1 bytes follow its last section"),
        (lambda data: file_of(sections_of(data), 2), "format version 2, and the newest that .* reads is 1"),
        (lambda data: file_of({"weights": b""}), "it has no manifest"),
        (lambda data: file_of({"manifest": b"\x12\x7f"}), "its manifest is not a well-formed protobuf"),
        (lambda data: file_of({**sections_of(data), "weights": b"1234"}), "but the weights have 4"),
    ],
)
def test_other_files_are_refused(path, change, message):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        tk.Graph.load(path)


def double_a_formula(graph):
    sums = graph.nodes[0].outputs[0].shape[0].formula.sums
    sums.add(terms=[{"coefficient": 1, "factors": [{"name": "n"}]}])
    for last in range(100):
        sums.add(terms=[{"coefficient": 1, "factors": [{"kind": "MOD", "a": last, "b": last}]}])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda g: setattr(g.constants[0].desc.shape[0], "value", 2),
            "has 12 bytes of data, but .* needs 24",
        ),
        (lambda g: setattr(g.constants[0].desc.shape[0], "value", 2**62), "too large|overflow|more bytes"),
        (lambda g: setattr(g.constants[0], "offset", 2**64 - 1), "needs 12 bytes at offset"),
        (lambda g: setattr(g.constants[0].desc, "dtype", "float128"), "float128"),
        (lambda g: setattr(g.nodes[0].inputs[0], "name", "y"), "the graph has a cycle"),
        (lambda g: setattr(g.nodes[0], "version", 99), r"it uses ONNX opset 99.*\(node 'fc'\)"),
        (lambda g: g.nodes[1].attributes[0].ClearField("real"), "'alpha' is of a kind that this release"),
        (lambda g: g.inputs[0].desc.shape[0].CopyFrom(g.nodes[2].outputs[0].shape[0]), "integer or one name"),
        (lambda g: g.inputs[0].default_value.CopyFrom(g.constants[0]), r"its default is f32\[1, 3\]"),
        (double_a_formula, "has more than 2000 terms"),
    ],
)
def test_a_manifest_that_makes_no_sense(path, change, message):
    edit_manifest(path, change)
    with pytest.raises(tk.Error, match=message):
        tk.compile(path)


def test_saving_replaces_the_file_that_a_graph_came_from(path):
    path.chmod(0o640)
    link = path.with_name("link.kiln")
    link.symlink_to(path.name)
    graph, before = tk.Graph.load(link), path.read_bytes()
    graph.save(link)
    assert_works(graph)
    assert (path.read_bytes(), path.stat().st_mode & 0o777, link.is_symlink()) == (before, 0o640, True)
    assert sorted(entry.name for entry in path.parent.iterdir()) == ["link.kiln", "net.kiln"]


def test_a_path_that_cannot_be_a_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="its folder does not exist"):
        small_graph().save(tmp_path / "missing" / "net.kiln")
    with pytest.raises(OSError, match="it is a directory"):
        small_graph().save(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="it is a pipe or a device"):
        small_graph().save(tmp_path / "pipe")
    with pytest.raises(FileNotFoundError, match=r"does not exist; expected a \.kiln file"):
        tk.Graph.load(tmp_path / "net.kiln")


@pytest.mark.parametrize("on_full_disk", ["SIG_IGN", "SIG_DFL"])
@pytest.mark.parametrize("load", ["tk.Graph.load", "tk.load"])
def test_a_save_that_fails_or_is_killed_leaves_the_old_file_alone(path, load, on_full_disk):
    """A limit on the size of files stands for a full disk. Unless its signal is ignored, it kills."""
    script = f"""if True:
        import resource, signal, sys, tensorkiln as tk
        loaded = {load}(sys.argv[1])
        signal.signal(signal.SIGXFSZ, signal.{on_full_disk})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
        loaded.save(sys.argv[1])"""
    before = path.read_bytes()
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    if on_full_disk == "SIG_DFL":
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert f"cannot write '{path}': File too large" in result.stderr
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)
