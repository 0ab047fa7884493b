"""Each folder of src/ includes only the folders below it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]

MAY_INCLUDE = {
    "core": set(),
    "devices": set(),
    "kernels": set(),
    "runtime": {"devices", "kernels"},
    "expr": set(),
    "graph": {"expr"},
    "ops": {"graph", "expr"},
    "onnx": {"ops", "graph", "expr"},
    "schedule": {"expr"},
    "passes": {"schedule", "ops", "graph", "expr"},
    "codegen": {"schedule", "expr"},
}
MAY_INCLUDE["compiler"] = set(MAY_INCLUDE)
MAY_INCLUDE["api"] = set(MAY_INCLUDE)


def includes(folder):
    """Each file, with the bracket and the path of everything that it includes."""
    files = [file for file in (ROOT / folder).rglob("*") if file.suffix in (".h", ".cpp")]
    assert files
    for file in files:
        for bracket, path in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', file.read_text(), re.MULTILINE):
            yield file.relative_to(ROOT), bracket, path


def test_every_folder_is_in_the_table():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} <= set(MAY_INCLUDE)


def test_folders_include_only_what_the_table_allows():
    faults = []
    for file, bracket, path in includes("src"):
        folder, target = file.parts[1], path.partition("/")[0]
        ours = bracket == '"' or target in MAY_INCLUDE
        if ours and target not in {folder, "core", "tensorkiln", *MAY_INCLUDE[folder]}:
            faults.append(f"{file} includes {path}")
    assert faults == []


def test_only_codegen_sees_llvm():
    everything = [entry for folder in ("src", "include", "python") for entry in includes(folder)]
    sees_llvm = {file for file, _, path in everything if path.startswith(("llvm/", "llvm-c/"))}
    while True:
        more = {file for file, _, path in everything if Path("src", path) in sees_llvm} - sees_llvm
        if not more:
            break
        sees_llvm |= more
    assert {file.parts[:2] for file in sees_llvm} == {("src", "codegen")}


def test_public_headers_include_only_each_other_and_the_standard_library():
    paths = {path for _, _, path in includes("include")}
    assert {path for path in paths if not re.fullmatch(r"tensorkiln/[\w/]+\.h|\w+", path)} == set()
