"""Installs as much of one of the package's extras as this Python can have.

    python scripts/install_available.py test

The newest and the free-threaded Pythons wait months for some libraries. The tests that need those
are skipped, with the reason.
"""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def requirements(extra):
    for requirement in EXTRAS[extra]:
        if own := re.fullmatch(r"fmatic\[(.*)\](;.*)?", requirement):
            for name in own[1].split(","):
                yield from (inner + (own[2] or "") for inner in requirements(name))
        else:
            yield requirement


def installs(*arguments):
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", *arguments]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def main():
    (extra,) = sys.argv[1:]
    if installs("--editable", f"{ROOT}[{extra}]"):
        return
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "-e", ROOT], check=True)
    for requirement in dict.fromkeys(requirements(extra)):
        if not installs(requirement):
            print(f"left out, since pip could not install a wheel of it: {requirement}")


if __name__ == "__main__":
    main()
