"""The manual's links lead somewhere, its flags exist, and its examples run."""

import functools
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli import attempt, whet
from tests.e2e.onnx_text import save_model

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
    untried = {ROOT / "docs/gpu.md"}  # It is no feature until it has run on a real GPU.
    assert {target for target, _ in links(PAGES[0])} >= set(PAGES[1:]) - untried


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


READERS_NAMES = """
import numpy as np
ids, w, b = np.array([[0, 1, 2]]), np.ones((4, 4), "f"), np.ones(4, "f")
batches, use = [[[2, 2, 2]]], lambda hidden: print(hidden.sum())
"""
APP = """
import onnxruntime, whet
assert isinstance(onnxruntime.InferenceSession("encoder.onnx"), whet.InferenceSession)
"""


def test_the_python_examples_run(monkeypatch, tmp_path):
    monkeypatch.setenv("WHET_CACHE_DIR", str(tmp_path / "cache"))
    weights = {"W": np.eye(4, dtype=np.float32), "B": np.ones(4, np.float32)}
    layer = "product = MatMul(x, W) hidden = Add(product, B)"
    save_model(
        "(int64[batch, seq] input_ids) => (float[batch, seq, 4] hidden)"
        f"{{ x = Gather(table, input_ids) {layer} }}",
        {"table": np.ones((3, 4), np.float32), **weights},
        name="encoder",
    )
    dense = save_model(f"(float[2, 4] x) => (float[2, 4] hidden) {{ {layer} }}", weights)
    whet("compile", dense, "--weights=runtime", "-o", "dense.so")
    whet("pack", "dense.so", dense, "-o", "finetuned.pack")
    Path("app.py").write_text(APP)

    page = (ROOT / "docs/python.md").read_text()
    for line in re.findall(r"^whet (compile .*)", page, re.MULTILINE):
        whet(*shlex.split(line))
    examples = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    quick = re.sub(r'(seconds=|time=")60', r"\g<1>3", examples)
    programs = [shlex.split(line) for line in re.findall(r"^python (.*)", page, re.MULTILINE)]
    assert programs
    for arguments in (*programs, ["-c", READERS_NAMES + quick]):
        command = [sys.executable, "-W", "error:whet", *arguments]
        printed = subprocess.check_output(command, text=True)
    assert printed == "24.0\n"
