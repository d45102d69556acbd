import gc

import pytest

from fmatic.runtime.lock import compiling


@pytest.mark.parametrize("collects", [False, True])
def test_the_collector_is_left_as_it_was(collects):
    gc.enable() if collects else gc.disable()
    try:
        with pytest.raises(AssertionError, match="paused"), compiling():
            assert gc.isenabled(), "paused"
        assert gc.isenabled() == collects
    finally:
        gc.enable()
