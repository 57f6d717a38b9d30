"""Run the code of the README, of the manual and of the examples."""

import re
import runpy
import sys
from pathlib import Path
from types import ModuleType

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).resolve().parents[1]
PYTHON_BLOCK = re.compile(r"^( *)```python[ \t]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def python_blocks(text):
    """Yield each block, padded so that a traceback gives the page's line numbers."""
    for match in PYTHON_BLOCK.finditer(text):
        code = re.sub(f"(?m)^{match[1]}", "", match[2])
        yield "\n" * text.count("\n", 0, match.start(2)) + code


PAGES = [
    page
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
    if PYTHON_BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, monkeypatch):
    # A real module, so that the page's functions pickle as they do in a user's script.
    main = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    for block in python_blocks(page.read_text(encoding="utf-8")):
        exec(compile(block, str(page), "exec"), vars(main))


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda script: script.name
)
def test_example_runs(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")


def test_blocks_are_found_with_their_line_numbers():
    page = "# Title\n```python\na = 1\n```\n```sh\nls\n```\n- item\n  ```python\n  b = 2\n  ```\n"
    assert list(python_blocks(page)) == ["\n" * 2 + "a = 1\n", "\n" * 9 + "b = 2\n"]
