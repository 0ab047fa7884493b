"""Every file in examples/ is in its index, and runs. Each checks its own results."""

import re
import runpy
import shlex

import numpy as np
import pytest
from manual import ROOT

FOLDER = ROOT / "examples"
EXAMPLES = sorted(path.name for path in FOLDER.iterdir() if not path.name.startswith(("_", ".", "README")))
# These need a model, a build or a package that another test already has.
RUN_BY = {
    "demo.py": "python/test_bench.py",
    "deploy": "python/test_deploy.py",
    "ge_cnn.cpp": "python/test_ge.py",
    "ray_batch.py": "python/test_ray.py",
    "run_model.cpp": "cpp/CMakeLists.txt",
    "small_encoder.py": "python/conftest.py",
    "torch_model.py": "python/test_torch_module.py",
    "train_layer.py": "python/test_torch_op.py",
}


def test_the_index_lists_them_all():
    assert set(EXAMPLES) <= set(re.findall(r"\]\(([\w.]+)/?\)", (FOLDER / "README.md").read_text("utf-8")))


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_runs(name, tmp_path, monkeypatch, capsys, shell, encoder_file):
    monkeypatch.chdir(tmp_path)
    path = FOLDER / name
    if name in RUN_BY:
        assert path.stem in (ROOT / "tests" / RUN_BY[name]).read_text("utf-8")
    elif name == "command_line.sh":
        assert "agrees" in shell(shlex.join(["sh", str(path), str(encoder_file)]))
        assert np.load("outputs.npz")["last_hidden_state"].shape == (1, 16, 256)
    else:
        runpy.run_module(f"examples.{path.stem}", run_name="__main__")
        assert capsys.readouterr().out
