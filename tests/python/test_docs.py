"""Runs the ```python blocks of the README and the docs.

A page's blocks run in order, in one namespace and one empty directory. A block whose fence has
`title="NAME"` is saved there under that name instead. One marked `no-run` is only compiled, and one marked
`torch` runs only when PyTorch's tests do.
"""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"^```(\w*)(.*)\n((?:.*\n)*?)```$", re.MULTILINE)


def cases():
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")]):
        options = [
            block[2].split() for block in FENCE.finditer(page.read_text("utf-8")) if block[1] == "python"
        ]
        if options:
            yield pytest.param(page, False, id=page.name)
        if any("torch" in words for words in options):
            yield pytest.param(page, True, id=f"{page.name}-torch", marks=pytest.mark.torch)


@pytest.mark.parametrize(("page", "with_torch"), list(cases()))
def test_the_examples_run(page, with_torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORKILN_CACHE_DIR", str(tmp_path / "cache"))
    text = page.read_text("utf-8")
    namespace = {"__name__": "__main__"}
    for block in FENCE.finditer(text):
        language, options, body = block[1], block[2].split(), block[3]
        if title := re.search(r'title="(.+?)"', block[2]):
            Path(title[1]).write_text(body, "utf-8")
        if language == "python":
            # The blank lines make a traceback point into the page.
            code = compile("\n" * text.count("\n", 0, block.start(3)) + body, str(page), "exec")
            if not title and "no-run" not in options and (with_torch or "torch" not in options):
                exec(code, namespace)
