"""Running the clients of `uses.py`, each in an environment that adds its own packages to the project's."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from functools import cache
from pathlib import Path

import numpy as np

import tensorkiln

ROOT = Path(__file__).parent.parent.parent
REQUIREMENTS = {
    "light": [
        "fastembed==0.10.1",
        "magika==1.0.3",
        "piper-tts==1.8.0",
        "rapidocr==3.10.0",
        "silero-vad==6.3",
    ],
    # These pin an older transformers than the project's.
    "optimum": ["optimum-onnx==0.1.0", "sentence-transformers==5.7.0"],
}
CLIENTS = dict.fromkeys(["fastembed", "magika", "piper", "rapidocr", "silero_vad"], "light") | dict.fromkeys(
    ["sentence_transformers", "optimum_encoder", "optimum_decoder", "optimum_whisper"], "optimum"
)


def packages_of(folder):
    return Path(sysconfig.get_path("purelib", "venv", {"base": folder}))


def share_packages(folder, with_onnx_runtime):
    """Lets the environment see the project's packages, through links that may leave ONNX Runtime out."""
    # Outside the environment, or pip would uninstall through them.
    links = folder.with_name("all-packages" if with_onnx_runtime else "other-packages")
    shutil.rmtree(links, ignore_errors=True)
    links.mkdir()
    for entry in [*Path(np.__file__).parent.parent.iterdir(), Path(tensorkiln.__file__).parent]:
        if with_onnx_runtime or not entry.name.startswith("onnxruntime"):
            (links / entry.name).symlink_to(entry)
    (packages_of(folder) / "project.pth").write_text(f"{links}\n")


@cache
def environment(name):
    folder = ROOT / "build" / "clients" / name
    stamp, wanted = folder / "requirements.txt", "\n".join(REQUIREMENTS[name])
    if not stamp.exists() or stamp.read_text() != wanted:
        venv.create(folder, symlinks=True)
        share_packages(folder, with_onnx_runtime=True)
        install = ["-m", "pip", "install", "--quiet", "--no-warn-conflicts", *REQUIREMENTS[name]]
        subprocess.run([folder / "bin" / "python", *install], check=True)
        stamp.write_text(wanted)
    return folder


def run(client, stands_in, with_onnx_runtime=True, **variables):
    """The client's results as a list, and what else it reports by name."""
    folder = environment(CLIENTS[client])
    share_packages(folder, with_onnx_runtime)
    launcher = ["-m", "tensorkiln.ort", "--no-fallback"] if stands_in else []
    with tempfile.TemporaryDirectory() as scratch:
        path, start = Path(scratch, "results.npz"), time.time()
        command = [folder / "bin" / "python", *launcher, Path(__file__).with_name("uses.py"), client, path]
        done = subprocess.run(
            command, env=os.environ | variables, cwd=scratch, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{client} failed:\n{done.stderr[-4000:]}")
        report = dict(np.load(path))
    report["first_result"] = report["first_result"] - start
    return [report.pop(name) for name in list(report) if name.startswith("arr_")], report
