"""Runs the examples in the Markdown pages.

A page's blocks run in order, in one folder. That starts with `proto/` and with `model.onnx`, a small
model that has BERT's inputs and output.

- `python` blocks share a namespace.
- A `cpp` block is the body of a function, after the public headers, unless it opens a namespace.
- An `sh` block runs unless it installs, builds or tests: see `DEVELOPMENT`.
- A block with `title="NAME"` is saved under that name instead, for a later one to use.
- One marked `torch` or `ray` runs only with the tests of that, and one marked `no-run` is only parsed.
"""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from manual import PAGES, ROOT, blocks, name_of

DEVELOPMENT = re.compile(r"\./dev|\.ci/|\.venv|build/|\b(pip|apt-get|cmake|git) ")
MARKS = {"torch", "ray"}
HEADERS = """
#include <iostream>
#include <tensorkiln/ge.h>
#include <tensorkiln/tensorkiln.h>
namespace ge = tensorkiln::ge;
namespace te = tensorkiln::te;
"""


def runs(block):
    is_development = block.language == "sh" and DEVELOPMENT.search(block.body)
    is_code = block.language in ("python", "cpp", "sh")
    return is_code and not is_development and not block.options.keys() & {"title", "no-run"}


@pytest.fixture(scope="module")
def cpp_blocks(tmp_path_factory, build_cpp):
    """One program for them all, since the headers take most of the time. Its argument chooses a block."""
    outside, inside = [HEADERS], []
    for page in PAGES:
        for block in filter(runs, blocks(page)):
            if block.language != "cpp":
                continue
            # The include guards make a block's own includes empty.
            code = f'\n#line {block.line} "{page}"\n{block.body}'
            if re.match(r"namespace [\w:]+ \{", block.body):
                outside.append(code)
                code = ""
            inside.append(f'if (chosen == "{page}:{block.line}") {{{code}return 0;}}\n')
    source = tmp_path_factory.mktemp("blocks") / "blocks.cpp"
    main = ["int main(int, char** argv) { const std::string chosen = argv[1];\n", *inside, "return 1; }"]
    source.write_text("".join(outside + main), "utf-8")
    return build_cpp(source)


def cases():
    for page in PAGES:
        chosen = list(filter(runs, blocks(page)))
        if chosen:
            yield pytest.param(page, None, id=name_of(page))
        for mark in sorted(MARKS & {option for block in chosen for option in block.options}):
            yield pytest.param(page, mark, id=f"{name_of(page)}-{mark}", marks=getattr(pytest.mark, mark))


@pytest.mark.parametrize(("page", "mark"), list(cases()))
def test_the_examples_run(page, mark, tmp_path, monkeypatch, request, encoder_file, shell):
    monkeypatch.chdir(tmp_path)
    shutil.copy(encoder_file, "model.onnx")
    Path("proto").symlink_to(ROOT / "proto")
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        if "title" in block.options:
            Path(block.options["title"]).write_text(block.body, "utf-8")
        if block.language == "python":
            # The blank lines make a traceback point into the page.
            code = compile("\n" * (block.line - 1) + block.body, str(page), "exec")
        if not runs(block) or block.options.keys() & MARKS - {mark}:
            continue
        if block.language == "python":
            exec(code, namespace)
        elif block.language == "sh":
            shell(block.body)
        else:
            program = request.getfixturevalue("cpp_blocks")
            done = subprocess.run([program, f"{page}:{block.line}"], capture_output=True, text=True)
            assert (done.returncode, done.stderr) == (0, ""), f"line {block.line}"
