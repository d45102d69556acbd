import gc
import sys

import pytest

from fmatic.runtime.jit.lock import compiling


@pytest.mark.parametrize("collects", [False, True])
def test_the_collector_is_left_as_it_was(collects):
    gc.enable() if collects else gc.disable()
    try:
        with pytest.raises(AssertionError, match="paused"), compiling():
            assert gc.isenabled(), "paused"
        assert gc.isenabled() == collects
    finally:
        gc.enable()


def test_what_the_user_froze_stays_frozen(monkeypatch):
    gc.freeze()
    try:
        with compiling():
            for number in range(100):
                monkeypatch.setitem(sys.modules, f"module{number}", gc)
        assert gc.get_freeze_count() > 1000
    finally:
        gc.unfreeze()
