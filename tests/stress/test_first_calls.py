"""A fork or Ctrl-C at any moment of a first call leaves a process that works."""

import pytest

from tests.harness.dispatching import in_new_process
from tests.stress.confinement import FULL_SIZE
from tests.stress.first_calls import CALLS


@pytest.mark.parametrize("name", CALLS if FULL_SIZE else ["einsum"])
@pytest.mark.parametrize("disturbance", ["interrupt", "fork"])
def test_a_disturbed_first_call(disturbance, name):
    count = 200 if FULL_SIZE else 10
    script = f"from tests.stress.first_calls import main; main({disturbance!r}, {name!r}, {count})"
    assert in_new_process(script, FMATIC_VERIFY="0") == f"{count} moments, and failures at []"


def test_first_calls_import_only_through_the_loader(tmp_path):
    """That covers what NumPy and Python's own library import late, too."""
    script = """
    import sys
    from fmatic import late
    from tests.stress.first_calls import CALLS

    class Spy:
        def find_spec(name, path, target=None):
            frame = sys._getframe()
            while frame and frame.f_globals is not vars(late):
                frame = frame.f_back
            if not frame:
                print(name)

    sys.meta_path.insert(0, Spy)
    for call in CALLS.values():
        call()
    """
    assert in_new_process(script, FMATIC_CACHE_DIR=str(tmp_path)) == ""
