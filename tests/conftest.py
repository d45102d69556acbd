"""What holds in every test, and the fixtures that any may use."""

import os
import re
import signal
from contextlib import suppress
from functools import partial

import pytest

from fmatic.targets import lookup
from tests.harness.guarded import SIDES, guarded
from tests.harness.running import TARGETS, X86_TARGETS

# gmpy2 takes SIGFPE for itself when it is imported. Wasmtime needs it for its traps, and passes on
# what is not its own, so it must come second.
with suppress(ImportError):
    import gmpy2  # noqa: F401

os.environ["FMATIC_CACHE_DIR"] = ""
os.environ["FMATIC_VERIFY"] = "1"


def pytest_configure(config):
    # A shell's background job starts with SIGINT ignored, and tests of Ctrl-C would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "x86: the `target` fixture gives only x86 targets")


def pytest_generate_tests(metafunc):
    """A test that takes `target` runs on each, unless it names its own."""
    marks = metafunc.definition.iter_markers
    is_named = any("target" in re.split(r"\W+", str(m.args[0])) for m in marks("parametrize"))
    if "target" in metafunc.fixturenames and not is_named:
        metafunc.parametrize("target", X86_TARGETS if any(marks("x86")) else TARGETS, indirect=True)


@pytest.fixture
def target(request):
    return lookup(request.param)


@pytest.fixture(params=SIDES)
def guard(request):
    """Copies an array to the edge of an inaccessible page, on each side in turn."""
    return partial(guarded, side=request.param)
