"""What holds in every test, and the fixtures that any may use."""

import os
from functools import partial

import pytest

from fmatic import pipeline
from fmatic.targets import lookup
from tests.harness.guarded import SIDES, guarded
from tests.harness.running import TARGETS

os.environ["FMATIC_CACHE_DIR"] = ""
pipeline.self_checks = True


@pytest.fixture(params=TARGETS)
def target(request):
    return lookup(request.param)


@pytest.fixture(params=SIDES)
def guard(request):
    """Copies an array to the edge of an inaccessible page, on each side in turn."""
    return partial(guarded, side=request.param)
