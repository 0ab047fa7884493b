"""Each folder of src/ includes exactly the folders that docs/architecture.md lists for it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def read_table():
    section = (
        (ROOT / "docs/architecture.md").read_text("utf-8").partition("## Folders")[2].partition("\n## ")[0]
    )
    rows = re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", section, re.MULTILINE)
    return {folder: set(re.findall(r"`(\w+)`", allowed)) for folder, allowed in rows}


MAY_INCLUDE = read_table()
OPEN_TO_ALL = {"base", "os", "tensorkiln"}
LIBRARIES = (
    "tensorkiln/",
    "fmt/",
    "protozero/",
    "nlohmann/",
    "llvm/",
    "llvm-c/",
    "nanobind/",
    "xxhash.h",
    "Python.h",
    "structmember.h",
)
# The linker reads a format, and the precompiled loops name instructions. Neither calls the system.
OTHER_HEADERS = {
    ("src/codegen/linker.cpp", "elf.h"),
    ("src/tensor/strided_copy.cpp", "emmintrin.h"),
    ("src/tensor/vector_cast.cpp", "arm_neon.h"),
    ("src/tensor/vector_cast.cpp", "immintrin.h"),
}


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


def dependencies():
    """A file that includes each folder from each other one."""
    found = {}
    for file, bracket, path in includes("src"):
        folder, other = file.parts[1], path.partition("/")[0]
        if (bracket == '"' or other in MAY_INCLUDE) and other != folder:
            found[folder, other] = f"{file} includes {path}"
    return found


def test_folders_include_only_what_the_table_allows():
    found = dependencies()
    assert ("base", "os") not in found
    assert [
        use for (folder, other), use in found.items() if other not in OPEN_TO_ALL | MAY_INCLUDE[folder]
    ] == []


def test_the_table_allows_nothing_that_is_not_used():
    allowed = {(folder, other) for folder, others in MAY_INCLUDE.items() for other in others}
    assert allowed - set(dependencies()) == set()


def test_only_os_includes_system_headers():
    """A header of the C++ library has no suffix."""
    found = {
        (file.as_posix(), path)
        for folder in ("src", "python")
        for file, bracket, path in includes(folder)
        if bracket == "<"
        and "." in path
        and not path.startswith(LIBRARIES)
        and file.parts[:2] != ("src", "os")
    }
    assert found == OTHER_HEADERS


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
