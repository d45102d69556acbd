"""Random programs that once failed, by the seed of their generator."""

from tests.fuzz import programs
from tests.fuzz.machines import Machine


def test_work_wider_than_any_register_is_priced():
    with Machine("znver4", general=True, far=16030).installed() as machine:
        programs.mixed_kernel(320, machine)
    assert machine.runs
