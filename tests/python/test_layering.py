"""Each folder of src/ includes only what the table in docs/architecture.md allows."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def read_table():
    section = (
        (ROOT / "docs/architecture.md").read_text("utf-8").partition("## Folders")[2].partition("\n## ")[0]
    )
    table = {}
    for folder, allowed in re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", section, re.MULTILINE):
        table[folder] = set(table) if "all of the above" in allowed else set(re.findall(r"`(\w+)`", allowed))
    return table


MAY_INCLUDE = read_table()


def includes(folder):
    """Each file, with the bracket and the path of everything that it includes."""
    files = [file for file in (ROOT / folder).rglob("*") if file.suffix in (".h", ".cpp")]
    assert files
    for file in files:
        for bracket, path in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', file.read_text(), re.MULTILINE):
            yield file.relative_to(ROOT), bracket, path


def test_the_table_has_every_folder_and_no_other():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} == set(MAY_INCLUDE)


def test_the_table_has_no_cycle():
    folders = list(MAY_INCLUDE)
    assert [name for i, name in enumerate(folders) if not MAY_INCLUDE[name] <= set(folders[:i])] == []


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
    assert {path for path in paths if not re.fullmatch(r"tensorkiln/[\w/]+\.h|std\w+\.h|\w+", path)} == set()
