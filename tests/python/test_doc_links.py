"""What the Markdown pages point to is there: links, commands of ./dev, and the lines that a diff changes."""

import re

import pytest
from manual import PAGES, ROOT, blocks, name_of, prose

from tools import speed_chart

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).replace(" ", "-").lower() for heading in headings}


@each_page
def test_links_resolve(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    broken = []
    for link in re.findall(r"\]\((?!\w+://)(.*?)\)", text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@each_page
def test_dev_has_the_commands_that_are_named(page):
    commands = re.findall(r"^  ([a-z]+)\b.*\) ", (ROOT / "dev").read_text(), re.MULTILINE)
    assert set(re.findall(r"\./dev ([a-z]+)", page.read_text("utf-8"))) <= set(commands)


def test_the_chart_is_drawn_from_todays_figures():
    assert (ROOT / "docs" / "speed.svg").read_text("utf-8") == speed_chart.chart()


def test_the_diffs_apply():
    diffs = [block for page in PAGES for block in blocks(page) if block.language == "diff"]
    assert diffs
    for diff in diffs:
        path = ROOT / diff.options["file"]
        assert path.parent.is_dir()
        for old in (line[1:] for line in diff.body.splitlines() if line.startswith((" ", "-"))):
            assert old in path.read_text("utf-8"), path
