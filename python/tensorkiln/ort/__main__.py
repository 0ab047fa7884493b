"""Runs a Python script, in which `import onnxruntime` gives Tensorkiln's sessions."""

import argparse
import importlib.util
import runpy
import sys
from pathlib import Path

import tensorkiln.ort


def main() -> None:
    parser = argparse.ArgumentParser("python -m tensorkiln.ort", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--no-fallback", action="store_true", help="never open a model in the real ONNX Runtime"
    )
    parser.add_argument("--precision", choices=["int8"], help="as for tk.compile, for every session")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is the name of a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGUMENTS]")
    given = parser.parse_args()
    if given.command[:1] == ["--"]:
        del given.command[0]
    if not given.command:
        parser.error("the script is missing")
    script = given.command[0]
    if not given.is_module and not Path(script).exists():
        parser.error(f"there is no file {script!r}")
    if given.is_module and importlib.util.find_spec(script.partition(".")[0]) is None:
        parser.error(f"there is no module {script!r}")
    tensorkiln.ort.install(not given.no_fallback, given.precision)
    sys.argv = given.command
    if given.is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
