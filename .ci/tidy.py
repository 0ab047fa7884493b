"""Runs clang-tidy on each source file that has changed since it last passed: `tidy.py [PATH...]`.

A file is unchanged when clang-tidy's version and configuration, the compile command, and the contents of the
file and of every header that it reads are all the same. Passes are recorded in the user's cache folder, so
they outlive a checkout.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-19"
BUILD = ROOT / "build" / "dev"
PLUGIN_SOURCE = ROOT / ".ci" / "tidy_scope.cpp"
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorkiln" / "clang-tidy"


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def settings(folder: Path) -> str:
    version = subprocess.check_output([TIDY, "--version"], text=True)
    configuration = subprocess.check_output([TIDY, "--dump-config", folder / "any.cpp", "--"], text=True)
    return version + configuration + digest(PLUGIN_SOURCE) + digest(Path(__file__))


def build_plugin() -> Path:
    plugin = BUILD / f"tidy_scope-{digest(PLUGIN_SOURCE)[:8]}.so"
    if not plugin.exists():
        headers = subprocess.check_output(["llvm-config-19", "--includedir"], text=True).strip()
        flags = ["-std=c++17", "-shared", "-fPIC", "-fno-rtti", "-isystem", headers]
        subprocess.run(["c++", *flags, PLUGIN_SOURCE, "-o", plugin], check=True)
    return plugin


def compile_command(entry: dict[str, str]) -> list[str]:
    """Without its output, and without the precompiled header, which Clang cannot read."""
    command = shlex.split(entry["command"])
    for option in {"-o", "-include"}.intersection(command):
        del command[command.index(option) : command.index(option) + 2]
    return [word for word in command if word not in ("-c", "-fpch-preprocess", entry["file"])]


def fingerprint(entry: dict[str, str]) -> str:
    command = [*compile_command(entry), entry["file"]]
    rule = subprocess.check_output([*command, "-M"], cwd=entry["directory"], text=True)
    files = [Path(entry["directory"], name) for name in shlex.split(rule.replace("\\\n", " "))[1:]]
    parts = [settings(Path(entry["file"]).parent), *command, *(f"{file} {digest(file)}" for file in files)]
    return hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(plugin: Path, entry: dict[str, str]) -> str:
    """Returns "unchanged", "passed" or "failed"."""
    record = PASSES / fingerprint(entry)
    if record.exists():
        return "unchanged"
    # GCC's warnings are the build's business, and some of its options mean nothing to clang.
    command = [TIDY, "--quiet", f"--load={plugin}", entry["file"], "--", *compile_command(entry)[1:], "-w"]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(result.stdout, end="", flush=True)
        return "failed"
    record.touch()
    return "passed"


def main() -> int:
    paths = [Path(name).resolve() for name in sys.argv[1:]]
    paths = paths or [ROOT / name for name in ("cmake", "examples", "python", "src", "tests")]
    database = json.loads((BUILD / "compile_commands.json").read_text())
    entries = [entry for entry in database if any(map(Path(entry["file"]).resolve().is_relative_to, paths))]
    if not entries:
        sys.exit(f"{BUILD} compiles none of those files")
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(partial(check, build_plugin()), entries))
    print(", ".join(f"{results.count(kind)} {kind}" for kind in ("passed", "unchanged", "failed")))
    return int("failed" in results)


if __name__ == "__main__":
    sys.exit(main())
