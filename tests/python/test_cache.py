"""The disk cache of compiled kernels."""

import os
import platform
import stat
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_text import assert_close, f32, model, noise, run

import tensorkiln as tk

X = noise(5, 16)


def layer(slope=0.5, size="n", seed=1):
    nodes = f"z = MatMul(x, w) y = LeakyRelu<alpha = {slope}>(z)"
    text = f"g (float[{size}, 16] x) => (float[{size}, 24] y) {{ {nodes} }}"
    return model(text, w=noise(16, 24, seed=seed))


def check(slope=0.5, size="n", seed=1, **options):
    z = X @ noise(16, 24, seed=seed)
    assert_close(run(tk.compile(layer(slope, size, seed), **options), x=X)[0], np.where(z > 0, z, slope * z))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORKILN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    """An entry that is written again is a new file."""
    return {path: path.stat().st_ctime_ns for path in folder.glob("kernels/*/*")}


def test_kernels_are_reused_whatever_the_names_and_weights(folder):
    check(cache=False)
    assert not folder.exists()
    check()
    first = entries(folder)
    assert first
    check(size="batch", seed=2)
    assert entries(folder) == first


def test_array_functions_share_their_kernels_between_processes(folder):
    command = [sys.executable, "-c", "import tensorkiln as tk; assert tk.exp(tk.zeros(9))[0].item() == 1"]
    subprocess.run(command, check=True)
    first = entries(folder)
    subprocess.run(command, check=True)
    assert first and entries(folder) == first


def test_another_formula_or_target_is_another_entry(folder, monkeypatch):
    check()
    count = len(entries(folder))
    check(slope=0.25)
    assert len(entries(folder)) == count + 1
    for constant in [f32(1), np.nextafter(f32(1), f32(2)), f32(0.0), f32(-0.0)]:
        (y,) = run(model("g (float[1] x) => (float[1] y) { y = Mul(x, c) }", c=constant), x=f32([1]))
        assert y.tobytes() == constant.tobytes()
    count = len(entries(folder))
    monkeypatch.setenv("TENSORKILN_TARGET", "neon")
    with pytest.raises(tk.Error, match="neon"):
        check()
    assert len(entries(folder)) > count


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:200] + bytes(64) + b[264:]])
def test_a_damaged_entry_is_replaced(folder, damage):
    check()
    good = {path: path.read_bytes() for path in entries(folder)}
    for path, content in good.items():
        path.write_bytes(damage(content))
    check()
    assert {path: path.read_bytes() for path in entries(folder)} == good


def test_an_entry_under_anothers_name_is_not_used(folder):
    check()
    first, second = entries(folder)
    first.write_bytes(second.read_bytes())
    check()


def test_a_cache_that_cannot_be_written_is_harmless(folder):
    folder.write_text("a file where the folder should be")
    check()


def test_old_entries_make_room(folder):
    for shard in range(64):
        old = folder / "kernels" / f"{shard:02x}" / "old"
        old.parent.mkdir(0o700, parents=True)
        old.parent.parent.chmod(0o700)
        old.touch()
        os.truncate(old, 4 << 20)
        os.utime(old, (0, 0))
    check()
    assert any(path.name != "old" for path in entries(folder))
    assert sum(path.stat().st_size for path in entries(folder)) <= 256 << 20


def test_processes_share_it_and_a_full_disk_is_harmless(folder, tmp_path):
    onnx.save(layer(), tmp_path / "model.onnx")
    script = """
import resource, sys, tensorkiln as tk
if sys.argv[1] == "full": resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
print(tk.compile("model.onnx")(tk.ones((1, 16), "float32")).tolist())
"""
    processes = [
        subprocess.Popen([sys.executable, "-c", script, mode], cwd=tmp_path, stdout=subprocess.PIPE)
        for mode in ["full", "", "", ""]
    ]
    outputs = {process.communicate()[0] for process in processes}
    assert [process.returncode for process in processes] == [0] * 4
    assert len(outputs) == 1
    written = entries(folder)
    check()
    assert entries(folder) == written


@pytest.mark.parametrize("mask", [0o000, 0o022, 0o277])
def test_it_is_private_whatever_the_umask(folder, mask):
    before = os.umask(mask)
    try:
        check()
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in [folder, *folder.rglob("*")]}
    assert modes == {(True, 0o700), (False, 0o600)}


def reused(folder, change):
    """Whether a compile after the change reads any entry, which renews its date."""
    check()
    originals = []
    for number, path in enumerate(entries(folder)):
        os.utime(path, (1, 1))
        originals.append(folder / f"original-{number}")
        originals[-1].hardlink_to(path)
    for path in entries(folder):
        change(path)
    check()
    return {path.stat().st_mtime > 1 for path in originals}


def replace_by_a_link(path):
    if not path.is_symlink():
        path.symlink_to(path.rename(path.with_name(f"moved-{path.name}")))


def give_away(path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file to another user")
    os.chown(path, 12345, 12345)


@pytest.mark.parametrize("level", [0, 1, 2], ids=["entry", "shard", "cache"])
@pytest.mark.parametrize(
    "change", [lambda path: path.chmod(0o720), lambda path: path.chmod(0o702), replace_by_a_link, give_away]
)
def test_what_another_user_could_have_written_is_not_used(folder, change, level):
    assert reused(folder, lambda path: change([path, *path.parents][level])) == {False}
    written = {path: path.stat().st_ino for path in folder.rglob("*")}
    check()
    assert {path: path.stat().st_ino for path in folder.rglob("*")} == written


def test_one_that_others_could_only_read_is_used_and_closed(folder):
    def as_with_the_usual_umask(path):
        for each, mode in zip([path, *path.parents], [0o644, 0o755, 0o755], strict=False):
            each.chmod(mode)

    assert reused(folder, as_with_the_usual_umask) == {True}
    assert stat.S_IMODE((folder / "kernels").stat().st_mode) == 0o700


def test_it_holds_small_constants_and_sizes_but_no_other_weights_or_names(folder):
    small, large = f32(1234.5677), noise(16, 16)
    text = """secret (float[rows, 16] secret_x, int64[k] secret_i) => (float secret_y) {
        secret_p = MatMul(secret_x, secret_w)
        secret_g = Gather(secret_p, secret_i)
        secret_y = Mul(secret_g, secret_c)
    }"""
    tk.compile(model(text, secret_w=large, secret_c=small))
    held = b"".join(path.read_bytes() for path in entries(folder))
    assert small.tobytes() in held
    assert b"rows" in held
    assert b"secret" not in held
    assert not any(value.tobytes() in held for value in large.flat)


def test_a_script_warms_it_for_a_named_target(folder, tmp_path, monkeypatch):
    onnx.save(layer(), tmp_path / "m.onnx")
    (tmp_path / "app.py").write_text("import onnxruntime\nonnxruntime.InferenceSession('m.onnx')")
    monkeypatch.setenv("TENSORKILN_TARGET", "x86-64" if platform.machine() == "x86_64" else "neon")
    subprocess.run([sys.executable, "-m", "tensorkiln.ort", "app.py"], cwd=tmp_path, check=True)
    warmed = entries(folder)
    check()
    assert entries(folder) == warmed != {}
