"""The manual's snippets run, page by page, as a reader would follow them in an empty directory.

`sh` and `python` blocks are run. A `toml` block that names a task is checked. A block under
`<!-- file: NAME -->` is saved instead, and one under `<!-- not run: WHY -->` is skipped.
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import popinfer
from tests.conftest import ROOT
from tests.docs import references

BLOCK = re.compile(r"(?:<!-- (file|not run): ([^\n]*) -->\n)?```(\w*)\n(.*?)^```", re.S | re.M)
PAGES = sorted((ROOT / "docs").rglob("*.md"))
LONG_PAGES = {
    "tutorials/plugin.md",
    "tutorials/equation-of-state.md",
    "tutorials/strain.md",
    "methods/combiners.md",
}


def parse_blocks(page):
    return [block for block in BLOCK.findall(page.read_text("utf-8")) if block[0] != "not run"]


def make_page_parameter(page):
    name = page.relative_to(ROOT / "docs").as_posix()
    return pytest.param(page, id=name, marks=[pytest.mark.long] * (name in LONG_PAGES))


@pytest.mark.parametrize("page", list(map(make_page_parameter, filter(parse_blocks, PAGES))))
def test_a_pages_snippets_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    if any("data:" in code or "gwtc3" in code or "gw170817" in code for *_, code in parse_blocks(page)):
        request.getfixturevalue("data")
    namespace = {"__name__": "reader"}
    for directive, name, language, code in parse_blocks(page):
        if directive == "file":
            Path(name).write_text(code, "utf-8")
        elif language == "python":
            exec(compile(code, page, "exec"), namespace)
        elif language == "sh":
            process = subprocess.run(["sh", "-ec", code], capture_output=True, text=True)
            assert process.returncode == 0, f"{code}\n{process.stdout}\n{process.stderr}"
        elif language == "toml" and "task" in (table := tomllib.loads(code)):
            assert popinfer.check(table)


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.toml")), ids=lambda path: path.stem)
def test_an_example_passes_check(example, request):
    if "data:" in example.read_text("utf-8"):
        request.getfixturevalue("data")
    assert popinfer.check(example)


@pytest.mark.parametrize("name", references.PAGES)
def test_a_reference_page_is_current(name):
    stored = (references.DIRECTORY / f"{name}.md").read_text("utf-8")
    assert stored == references.render_page(name), "run: python -m tests.docs.references"


def test_the_tutorials_estimator_is_under_30_lines():
    (code,) = (
        code for _, name, _, code in parse_blocks(ROOT / "docs/tutorials/plugin.md") if name == "grid.py"
    )
    assert len(code.splitlines()) < 30
