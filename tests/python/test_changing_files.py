"""Files that another process changes while they are read, or afterwards."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_text import assert_same, model, run
from tensor_support import raises, run_python

import tensorkiln as tk
from tensorkiln import _core

X = np.ones((1, 256), np.float32)


def save(path, value, **options):
    """It multiplies a row of ones by `value` squared."""
    weights = {name: np.eye(256, dtype=np.float32) * value for name in "uv"}
    text = "g (float[n, 256] x) => (float y) { h = MatMul(x, u) r = Relu(h) y = MatMul(r, v) }"
    source = model(text, **weights)
    if path.suffix == ".kiln":
        tk.compile(source).save(path)
    else:
        onnx.save(source, path, **options)
    return path


def compile_with(path, change):
    """Makes the change after the graph is read, and before its weights are."""
    changes = [change]

    def progress(phase, *_):
        if phase == "reading":
            time.sleep(0.06)  # Reports are no more frequent.
        elif changes:
            changes.pop()()

    return _core._compile(os.fsencode(path), is_path=True, progress=progress)


def cut(path):
    os.truncate(path, 100)


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"\x3f" * 4096)


def overwrite_and_keep_the_date(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", [cut, overwrite, overwrite_and_keep_the_date])
@pytest.mark.parametrize("victim", ["m.onnx", "m.kiln", "weights"])
def test_a_change_during_a_compile_is_an_error(tmp_path, victim, change):
    if victim == "weights":
        path = save(tmp_path / "m.onnx", 2, save_as_external_data=True, location=victim)
    else:
        path = save(tmp_path / victim, 2)
    with raises(OSError, f"{victim}' changed while it was being read"):
        compile_with(path, lambda: change(tmp_path / victim))


def test_a_file_may_be_renamed_over_during_a_compile(tmp_path):
    path, new = save(tmp_path / "m.onnx", 2), save(tmp_path / "new.onnx", 3)
    assert_same(run(compile_with(path, lambda: new.replace(path)), x=X)[0], 4 * X)


READERS = [(".onnx", tk.compile), (".onnx", tk.Graph.from_onnx), (".kiln", tk.load), (".kiln", tk.Graph.load)]


@pytest.mark.parametrize(("suffix", "read"), READERS)
def test_a_file_that_is_rewritten_all_the_time_never_gives_a_mixture(tmp_path, suffix, read):
    versions = [save(tmp_path / f"{value}{suffix}", value).read_bytes() for value in (2, 3)]
    path, done = save(tmp_path / f"m{suffix}", 2), threading.Event()

    def rewrite():
        while not done.wait(0.002):
            versions.reverse()
            path.write_bytes(versions[0])

    writer = threading.Thread(target=rewrite)
    writer.start()
    results = []
    try:
        for _ in range(30):
            try:
                results.append(read(path))
            except tk.Error as error:
                assert path.name in str(error)
    finally:
        done.set()
        writer.join()
    for result in [*results, read(path)]:
        assert set(run(result, x=X)[0].flat) in ({4}, {9})


@pytest.mark.parametrize(("suffix", "read"), READERS)
def test_a_file_is_not_needed_once_it_has_been_read(tmp_path, suffix, read):
    path = save(tmp_path / f"m{suffix}", 2)
    result = read(path)
    assert str(path) not in Path("/proc/self/maps").read_text()
    cut(path)
    result.save(tmp_path / "again.kiln")
    assert_same(run(tk.load(tmp_path / "again.kiln"), x=X)[0], 4 * X)


def test_faulthandler_hears_nothing_of_it(tmp_path):
    script = """
import faulthandler, os, pathlib
from test_changing_files import compile_with, cut, save, tk
os.dup2(1, 2)
faulthandler.enable()
path = save(pathlib.Path(sys.argv[1]), 2)
try:
    compile_with(path, lambda: cut(path))
except tk.Error as error:
    print(type(error).__name__)
"""
    assert run_python(script, tmp_path / "m.onnx") == "OSError\n"
