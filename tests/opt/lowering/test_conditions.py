import numpy as np

from fmatic.ir.parser import parse_module
from tests.harness.running import compiled

TEXT = """
function @f(%p: ptr, %i: i64, %n: i64) {
  %low: bool = sle 0, %i
  %high: bool = slt %i, %n
  %odd: bool = ne %i, 2
  %both: bool = and %low, %high
  %all: bool = and %both, %odd
  if %all {
    store %p, %i
  }
}
"""


def test_each_part_of_a_condition_is_a_branch(target):
    function = compiled(parse_module(TEXT), target)
    for index in range(-1, 6):
        cell = np.array([99])
        function(cell, index, 4)
        assert cell[0] == (index if index in (0, 1, 3) else 99)
    assert "\tand " not in function.code.assembly()
