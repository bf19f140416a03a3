"""The manual's links lead somewhere, its flags exist, and its worked example is real."""

import functools
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli import attempt, whet

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\(([^):\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        yield (page.parent / path if path else page).resolve(), anchor


@functools.cache
def flags_of(*command):
    done = attempt(*command, "--help")
    assert done.returncode == 0, done.stderr
    return set(re.findall(r"--[a-z-]+", done.stdout.partition("Examples:")[0]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_leads_to_every_page():
    assert {target for target, _ in links(PAGES[0])} >= set(PAGES[1:])


def test_commands_use_flags_that_exist():
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    lines = re.findall(r"^whet ((?:db |job |token )?[a-z]+)(.*)", text, re.MULTILINE)
    assert lines
    for command, rest in lines:
        assert set(re.findall(r" (--[a-z-]+)", rest)) <= flags_of(*command.split()), command


def test_the_walkthrough_shows_what_a_dump_holds():
    page = (ROOT / "docs/walkthrough.md").read_text()
    script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    subprocess.run([sys.executable, "-c", script], check=True)
    whet(*re.search(r"^whet (compile .*)", page, re.MULTILINE)[1].split())

    excerpts = re.findall(r"`(dump/[^`]+)`[^`]*```\w*\n(.*?)```", page, re.DOTALL)
    assert len(excerpts) == page.count("`dump/")
    for file, excerpt in excerpts:
        # Registers and offsets may change.
        ignored = r"[\s\d-]+" if file.endswith((".ll", ".s")) else r"\s+"
        assert re.sub(ignored, "", excerpt) in re.sub(ignored, "", Path(file).read_text()), file
