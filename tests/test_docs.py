"""Runs the ```python blocks of each page, in order and in one namespace.

A ```text block straight after one is what it must print.
"""

import contextlib
import io
import re
import sys
import types
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("agg")

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if BLOCK.search(page.read_text())]
LEARNING = [ROOT / "README.md", ROOT / "docs" / "tutorial.md"]


def run_page(page, monkeypatch):
    text, module = page.read_text(), types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that errors give the page's lines
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(padding + block[1], str(page), "exec"), vars(module))
        assert block[2] in (None, printed.getvalue())
    return module


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [x for x in PAGES if x not in LEARNING], ids=lambda page: page.stem
)
def test_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [name for name in vars(run_page(page, monkeypatch)) if not name.startswith("__")]


@pytest.mark.slow
@pytest.mark.parametrize("page", LEARNING, ids=lambda page: page.stem)
def test_the_agent_of_a_page_learns(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    returns = run_page(page, monkeypatch).returns
    assert returns.mean() > 100  # acting at random gives about 22


def test_no_page_has_the_name_of_one_that_sphinx_writes_over_it():
    assert not {"genindex", "py-modindex", "search"} & {x.stem for x in ROOT.glob("docs/*.md")}
