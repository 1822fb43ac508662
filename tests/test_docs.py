"""Runs the ```python blocks of each page, in order and in one namespace."""

import re
import sys
import types
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("agg")

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if BLOCK.search(page.read_text())]


def run_page(page, monkeypatch):
    text, module = page.read_text(), types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that errors give the page's lines
        exec(compile(padding + block[1], str(page), "exec"), vars(module))
    return module


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [name for name in vars(run_page(page, monkeypatch)) if not name.startswith("__")]


@pytest.mark.slow
def test_the_agent_of_the_readme_learns(monkeypatch):
    returns = run_page(ROOT / "README.md", monkeypatch).returns
    assert returns.mean() > 100  # acting at random gives about 22
