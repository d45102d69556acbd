"""The package installs outside the checkout, and runs the README's first example there.

With FMATIC_TEST_PYTHONS, each interpreter that it lists installs from a wheel and from a git URL,
and downloads the dependencies. Otherwise this one installs the wheel, and borrows them.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.harness.needs import require_tool
from tests.test_docs import EXAMPLE, ROOT

PYTHONS = os.environ.get("FMATIC_TEST_PYTHONS", "").split()
CASES = [(python, kind) for python in PYTHONS for kind in ("wheel", "git")] or [(None, "wheel")]
PIP = sys.executable, "-m", "pip"


def run(*command, **options):
    environment = {name: x for name, x in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def shipped(package):
    files = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in files}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, since a build leaves files behind."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(
        ROOT / "src" / "fmatic",
        folder / "src" / "fmatic",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", "--no-index", "--no-deps", "--no-build-isolation", "-w", folder, source)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def git(source):
    program = require_tool("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    run(*program, "init", cwd=source)
    run(*program, "add", "pyproject.toml", "README.md", "LICENSE", "src/fmatic", cwd=source)
    run(*program, "commit", "--no-gpg-sign", "-m", "Test", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize(("base", "kind"), CASES)
def test_it_installs_and_runs_the_readme(base, kind, source, request, tmp_path):
    home = tmp_path / "environment"
    run(base or sys.executable, "-m", "venv", "--without-pip", home)
    python, (packages,) = home / "bin" / "python", home.glob("lib/*/site-packages")
    offline = [] if base else ["--no-index", "--no-deps"]
    run(
        *PIP, "--python", python, "install", "--no-compile", *offline, request.getfixturevalue(kind)
    )
    if not base:
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert shipped(packages / "fmatic") == shipped(source / "src" / "fmatic") > {Path("py.typed")}

    example = EXAMPLE.search((source / "README.md").read_text(encoding="utf-8"))[1]
    (tmp_path / "example.py").write_text(f"{example}\nimport fmatic; print(fmatic.__file__)")
    assert Path(run(python, "example.py", cwd=tmp_path).splitlines()[-1]).is_relative_to(home)
    assert "x86-64-v3" in run(home / "bin" / "fmatic", "targets", cwd=tmp_path)
