"""Running the C++ compiler, and reporting what it says."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tensorkiln import _core, _errors

COMPILE_FLAGS = ["-std=c++20", "-O3", "-fPIC", "-fvisibility=hidden"]
MOST_ERROR_LINES = 40


def library_paths() -> list[str]:
    """The directories that hold libtensorkiln, libtensorkiln_runtime and their CMake package."""
    return [str(Path(_core.__file__).parent)]


def include_paths() -> list[str]:
    """The directories in which to find <tensorkiln/extension.h>."""
    return [str(Path(_core.__file__).parent / "include")]


@dataclass(frozen=True)
class Recipe:
    """What to build: source files, and named texts that are joined into one more."""

    name: str
    files: list[Path]
    texts: dict[str, str]
    cflags: list[str]
    ldflags: list[str]


def find_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    program = shutil.which(command[0])
    if program is None:
        raise _errors.FileNotFoundError(
            f"building an extension needs a C++20 compiler, but there is no '{command[0]}': install g++ or "
            "clang++, or name one in the CXX environment variable"
        )
    return [program, *command[1:]]


def build(recipe: Recipe, scratch: Path, verbose: bool) -> tuple[Path, set[Path]]:
    """Builds in the empty directory `scratch`. Returns the library, and the files that went into it."""
    compiler = find_compiler()

    def run(*arguments: str | Path) -> None:
        command = [*compiler, *map(str, arguments)]
        if verbose:
            print(shlex.join(command), file=sys.stderr)
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if verbose:
            print(done.stdout, end="", file=sys.stderr)
        if done.returncode != 0:
            report = _essentials(done.stdout, scratch) or f"the compiler ended with status {done.returncode}"
            raise _errors.RuntimeError(f"the extension '{recipe.name}' does not build:\n{report}")

    def compile_source(index: int) -> Path:
        target = scratch / f"{index}.o"
        flags = [*COMPILE_FLAGS, *(f"-I{path}" for path in include_paths()), *recipe.cflags]
        run(
            *flags,
            "-MMD",
            "-MT",
            "object",
            "-MF",
            target.with_suffix(".d"),
            "-c",
            sources[index],
            "-o",
            target,
        )
        return target

    sources = [*recipe.files, *([_join_texts(recipe.texts, scratch)] if recipe.texts else [])]
    with ThreadPoolExecutor(_core.get_num_threads()) as pool:
        objects = list(pool.map(compile_source, range(len(sources))))
    library = scratch / "library.so"
    search = [f"-L{path}" for path in library_paths()]
    # Flags such as -fopenmp matter to the link too.
    link = [*recipe.cflags, "-shared", *map(str, objects), *search, *recipe.ldflags, "-o", str(library)]
    # The first link finds any missing function, and names it readably. The second leaves our functions to
    # whichever library loads the extension, which may be the small runtime.
    run(*link, "-ltensorkiln", "-Wl,--no-undefined")
    run(*link)

    inputs = {file for target in objects for file in _prerequisites(target.with_suffix(".d"))}
    inputs.update(Path(flag).absolute() for flag in recipe.ldflags if Path(flag).is_file())
    inputs.update(_response_files([*compiler, *recipe.cflags, *recipe.ldflags]))
    return library, {file for file in inputs if scratch not in file.parents}


def is_native(recipe: Recipe) -> bool:
    """Whether the code is for this very CPU, as with -march=native.

    The compiler is asked, since the flag may come from a wrapper, a response file or the environment. GCC
    repeats it, and Clang lists the features that it found.
    """
    command = [*find_compiler(), *recipe.cflags, *recipe.ldflags, "-###", "-S", "-x", "c++", os.devnull]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    said = " ".join([*command, done.stdout, done.stderr])
    return done.returncode != 0 or re.search("=native|-target-feature|-xHost", said) is not None


def _response_files(words: list[str]) -> list[Path]:
    return [Path(word[1:]).absolute() for word in words if word.startswith("@") and Path(word[1:]).is_file()]


def _join_texts(texts: dict[str, str], scratch: Path) -> Path:
    """Each text is a file of its own, so that the compiler quotes it by the user's line numbers."""
    for name, text in texts.items():
        (scratch / name).write_text(text + "\n", encoding="utf-8")
    joined = scratch / "all-sources.cpp"
    includes = ["<tensorkiln/extension.h>", *(f'"{name}"' for name in texts)]
    joined.write_text("".join(f"#include {name}\n" for name in includes), encoding="utf-8")
    return joined


def _prerequisites(makefile: Path) -> list[Path]:
    rule = os.fsdecode(makefile.read_bytes()).replace("\\\n", " ").removeprefix("object:")
    words = re.findall(r"(?:\\[ #]|[^ \n])+", rule)
    return [Path(re.sub(r"\\([ #])", r"\1", word).replace("$$", "$")).absolute() for word in words]


def _essentials(output: str, scratch: Path) -> str:
    """The diagnostics, without the notes on every candidate in a library's headers."""
    libraries = ("/usr/", *include_paths())
    lines = []
    keep = True
    for line in output.splitlines():
        if not line.startswith(" "):
            keep = "all-sources.cpp" not in line and not (line.startswith(libraries) and " note: " in line)
        if keep and not line.lstrip().startswith(("In file included from", "from ")):
            lines.append(line.replace(f"{scratch}/", "").replace(f"{include_paths()[0]}/", ""))
    if len(lines) > MOST_ERROR_LINES:
        # Warnings may come first. The few lines before an error say how its template was reached.
        first_error = next((i for i, line in enumerate(lines) if "error: " in line), 0)
        lines = lines[max(first_error - 10, 0) :][:MOST_ERROR_LINES]
        lines.append("(verbose=True shows the rest)")
    return "\n".join(lines)
