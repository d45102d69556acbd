"""Things outside the repository that a test may need, and skips without."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

LLVM_VERSION = 22


def missing(reason):
    """Skips the test, or fails it where everything is meant to be installed."""
    if os.environ.get("FMATIC_TEST_NO_SKIPS"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def require_tool(name):
    """The program's path. Debian puts the version in the names of LLVM's programs."""
    path = shutil.which(f"{name}-{LLVM_VERSION}") or shutil.which(name)
    return path or missing(f"{name} is not installed")


def require_module(name):
    try:
        return importlib.import_module(name)
    except ImportError as error:  # also of a wheel that was made for another Python
        missing(f"the Python package {name} cannot be imported: {error}")


def outside_data(relative):
    """A file or folder under FMATIC_OUTSIDE_DATA."""
    root = os.environ.get("FMATIC_OUTSIDE_DATA")
    if not root:
        pytest.skip("FMATIC_OUTSIDE_DATA is not set", allow_module_level=True)
    path = Path(root, relative)
    return path if path.exists() else missing(f"{path} does not exist")
