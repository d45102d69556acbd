"""The Python examples in the documentation run, each page's in order in one namespace."""

import doctest
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if EXAMPLE.search(page.read_text(encoding="utf-8"))
]


def run_page(text, folder):
    """Each example becomes a file with the page's line numbers, since kernels need their source."""
    namespace = {}
    for example in EXAMPLE.finditer(text):
        line = text.count("\n", 0, example.start(1))
        if example[1].startswith(">>>"):
            session = doctest.DocTestParser().get_doctest(example[1], namespace, "page", "", line)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            assert not runner.run(session, clear_globs=False).failed
            namespace = session.globs
        else:
            script = folder / f"example_{line}.py"
            script.write_text("\n" * line + example[1], encoding="utf-8")
            namespace = namespace | {"__name__": "example", "__file__": str(script)}
            exec(compile(script.read_bytes(), script, "exec", dont_inherit=True), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page.read_text(encoding="utf-8"), tmp_path)


@pytest.mark.parametrize("wrong", ["assert x == 2", ">>> x\n2"])
def test_a_wrong_example_fails(wrong, tmp_path):
    with pytest.raises(AssertionError):
        run_page(f"```python\nx = 1\n```\n\n```python\n{wrong}\n```\n", tmp_path)
