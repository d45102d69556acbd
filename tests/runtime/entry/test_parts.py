"""A route builds the answer that Python builds."""

import sys
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import assert_same


class Found(NamedTuple):
    value: float
    head: np.ndarray
    rest: tuple


@fm.kernel
def search(x, k):
    made = x * 2
    chosen = x if k > 5 else x[:k]
    return Found(float(x[0, 0]), made[:k, ::-1], (chosen, None, 7, x.T))


def _python_calls(function, *args):
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(frame) if event == "call" else None)
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize("is_writeable", [True, False])
def test_views_and_tuples_are_made_without_python(is_writeable):
    x = np.arange(48.0).reshape(6, 8)[:, ::2]
    x.flags.writeable = is_writeable
    for k in (2, 2, 2, 0, 4, 6):
        ours, theirs = search(x, k), search.py_func(x, k)
        assert type(ours) is Found and type(ours.value) is float
        assert_same((*ours[:2], *ours.rest), (*theirs[:2], *theirs.rest))
        assert (ours.rest[0] is x) == (k == 6)
        assert ours.rest[3].strides == x.T.strides and np.shares_memory(ours.rest[3], x)
        assert ours.rest[3].flags.writeable == is_writeable and ours.head.flags.writeable
    assert _python_calls(search, x, 3) == 0


def test_no_reference_is_lost_or_kept():
    x = np.ones((6, 4))
    search(x, 2), search(x, 2)
    before = sys.getrefcount(x)
    for k in range(1000):
        search(x, k % 8)
    assert sys.getrefcount(x) == before
    head = search(x, 2).head
    base = weakref.ref(head.base)
    assert (head == 2).all() and base() is not None
    del head
    assert base() is None
