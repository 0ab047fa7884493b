"""The project's Markdown pages, and their fenced blocks."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")])
FENCE = re.compile(r"^( *)```(\w*)(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)


class Block(NamedTuple):
    language: str
    options: dict[str, str]
    """The words after the language, as in `torch` or `title="a.cpp"`."""
    body: str
    line: int


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    text = page.read_text("utf-8")
    return [
        Block(
            found[2],
            dict(re.findall(r'([\w-]+)(?:="(.*?)")?', found[3])),
            textwrap.dedent(found[4]),
            text.count("\n", 0, found.start(4)) + 1,
        )
        for found in FENCE.finditer(text)
    ]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))
