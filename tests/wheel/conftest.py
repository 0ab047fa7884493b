"""The package as a user gets it: installed by pip in a new virtual environment, outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

# Only the new environment has the package for certain, so importing the checkout's build here is an error.
sys.modules["tensorkiln"] = None


def pytest_addoption(parser):
    parser.addoption("--install", required=True, help="what to give pip: a wheel, a folder or a git URL")


class Environment:
    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "venv", symlinks=True)
        self.python = folder / "venv/bin/python"
        (self.site,) = folder.glob("venv/lib/python*/site-packages")

    def run(self, *command, peers=False):
        """With `peers`, it can also import what pip installed in the environment that runs the tests."""
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        variables["PATH"] = f"{self.python.parent}:{variables['PATH']}"
        variables["TENSORKILN_CACHE_DIR"] = str(self.folder / "cache")
        variables["ORT_DISABLE_TELEMETRY"] = "1"
        if peers:
            variables["PYTHONPATH"] = f"{self.site}:{sysconfig.get_path('purelib')}"
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="session")
def installed(request, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("user"))
    pip = [sys.executable, "-m", "pip", "--python", environment.python]
    options = ["--quiet", "--no-compile", "--constraint", Path(__file__).parents[2] / "constraints.txt"]
    source = request.config.option.install
    wanted = f"tensorkiln[llm] @ {source if '://' in source else Path(source).resolve().as_uri()}"
    subprocess.run([*pip, "install", *options, wanted], check=True)
    return environment
