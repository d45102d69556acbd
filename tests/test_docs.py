"""The Python examples in the documentation run, each page's in order in one namespace."""

import doctest
import inspect
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import fmatic
import fmatic.numba
from fmatic.cli.main import main
from tests.harness.needs import require_tool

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


def test_the_architectures_listings_are_real(tmp_path, monkeypatch, capsys):
    page = ROOT / "docs/architecture.md"
    text = page.read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("axpy.py").write_text(EXAMPLE.search(text)[1], encoding="utf-8")
    source = re.search(r"`\$AXPY` is\s+`(.*?)`", text)[1]

    def with_output(listing):
        assert main(shlex.split(listing[1].replace("$AXPY", source))) == 0
        return f"```console\n$ fmatic {listing[1]}\n{capsys.readouterr().out.rstrip()}\n```"

    current, count = re.subn(r"```console\n\$ fmatic (.*?)\n.*?```", with_output, text, flags=re.S)
    if os.environ.get("FMATIC_TEST_REFRESH"):
        page.write_text(text := current, encoding="utf-8")
    assert count and text == current, "if the change is meant, run `make refresh`"


def test_the_c_program_prints_what_its_page_says(tmp_path):
    require_tool("cc")
    text = (ROOT / "docs/cli.md").read_text(encoding="utf-8").partition("## Ahead of time")[2]
    model, program, script = re.findall(r"(?s)```\w+\n(.*?)```", text)[:3]
    (tmp_path / "model.py").write_text(model)
    (tmp_path / "main.c").write_text(program)
    command = script.replace("fmatic", f"{shlex.quote(sys.executable)} -m fmatic")
    printed = subprocess.check_output([require_tool("sh"), "-ec", command], cwd=tmp_path, text=True)
    assert printed == script.rpartition("# ")[2]


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    modules = [fmatic, fmatic.numba]
    modules += filter(inspect.ismodule, (getattr(fmatic, name) for name in fmatic.__all__))
    names = {name for module in modules for name in module.__all__}
    for source in ROOT.glob("src/**/*.py"):
        names.update(re.findall(r"FMATIC_[A-Z_]+", source.read_text(encoding="utf-8")))
    assert names - set(re.findall(r"\w+", " ".join(re.findall("`(.+?)`", text)))) == set()


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
