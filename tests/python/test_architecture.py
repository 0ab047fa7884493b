"""The architecture page shows what the compiler prints, and names files and passes that exist."""

import os
import re
import subprocess
import sys

import pytest
from host_cpu import FLAGS
from manual import ROOT, blocks, prose
from onnx_text import model

import tensorkiln as tk

PAGE = ROOT / "docs/architecture.md"


@pytest.mark.skipif("avx2" not in FLAGS, reason="the example is compiled for AVX2")
def test_the_example_prints_each_listing():
    [example] = [block.body for block in blocks(PAGE) if block.options.get("title") == "example.py"]
    settings = {"TENSORKILN_TARGET": "avx2", "TENSORKILN_DUMP": "stages,loops"}
    done = subprocess.run(
        [sys.executable, "-c", example], env=os.environ | settings, capture_output=True, text=True, check=True
    )
    listings = [block.body for block in blocks(PAGE) if "dump" in block.options]
    assert len(listings) == 5
    for listing in listings:
        for excerpt in re.split(r"^ *\.\.\.\n", listing, flags=re.MULTILINE):
            assert excerpt in done.stderr + done.stdout


def test_its_files_exist():
    paths = re.findall(r"`(src/[\w/.]+)`", prose(PAGE))
    assert len(paths) > 10
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_its_passes_are_those_that_can_be_disabled():
    table = prose(PAGE).partition("## Passes")[2].partition("\n## ")[0]
    names = ", ".join(re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE))
    with pytest.raises(ValueError, match=f"the names are {names}, and all"):
        tk.compile(model("g (float x) => (y) { y = Neg(x) }"), disable=["nothing"])
