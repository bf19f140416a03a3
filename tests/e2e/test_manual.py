"""The manual's links lead somewhere, and its commands use flags that exist."""

import functools
import re
from pathlib import Path

import pytest

from tests.cli import attempt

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
