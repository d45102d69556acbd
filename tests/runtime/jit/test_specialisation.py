"""Python and the call entry must give the same answers, so most tests ask both."""

import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fmatic.ir.core import Module
from fmatic.ir.parameters import Parameters
from fmatic.ir.parser import parse_program
from fmatic.ir.signature import Argument, ArrayType, Derived, Element, Program, Signature, evaluate
from fmatic.runtime.entry.sources import Held
from fmatic.runtime.failures import Trap
from tests.harness.dispatching import Fixed, warmed


def identity(element, *, weak=False):
    parameters = Parameters(
        signature := Signature("f", (Argument("x", element),), (Argument("r", element, weak=weak),))
    )
    builder, (parts,) = parameters.builder, parameters.arguments
    for pointer in parameters.results:
        for index, part in enumerate(parts):
            builder.store(pointer, part, index * part.type.size)
    builder.return_(*(() if parameters.results else parts))
    return Program(Module({"f": parameters.function}), signature)


SCALARS = {
    Element.f64: [0.1, -0.0, 3, np.float64(0.2), np.float32(0.1)],
    Element.f32: [0.1, 1e300, np.float32(0.3)],
    Element.f16: [np.float16(0.3)],
    Element.c64: [np.complex64(1 + 2j)],
    Element.c128: [3 - 4j, np.complex128(1j)],
    Element.i8: [-128, np.int8(-3)],
    Element.u32: [2**32 - 1, np.uint32(7)],
    Element.i64: [-1, 2**63 - 1, -(2**63), True, np.int64(5)],
    Element.bool: [True, False, np.True_],
}


@pytest.mark.parametrize("element", SCALARS)
@pytest.mark.parametrize("weak", [False, True])
def test_scalars_go_in_and_come_out(element, weak):
    function = Fixed(identity(element, weak=weak))
    for value in SCALARS[element]:
        with np.errstate(over="ignore"):
            expected = np.dtype(element.numpy_name).type(value)
        expected = expected.item() if weak else expected
        assert repr(function.code(value)) == repr(warmed(function, value)) == repr(expected)


@pytest.mark.parametrize(
    ("element", "bad", "error"),
    [
        (Element.i64, 2**63, OverflowError),
        (Element.i8, 128, OverflowError),
        (Element.u8, -1, OverflowError),
        (Element.f64, 10**400, OverflowError),
        (Element.i64, 1.5, TypeError),
        (Element.f64, 1j, TypeError),
        (Element.f64, "1", TypeError),
    ],
)
def test_scalars_that_do_not_fit(element, bad, error):
    function = Fixed(identity(element))
    warmed(function, 1)
    with pytest.raises(error):
        function(bad)


PICK = """
signature @pick(x: f64[n], i: i64) -> (r: f64)
function @pick(%x: ptr, %i: i64, %n: i64) -> f64 {
  %ok: bool = ult %i, %n
  check %ok [error="ERROR", message="out of bounds"]
  %p: ptr = element %x, %i, 8
  %v: f64 = load %p
  return %v
}
"""


@pytest.mark.parametrize("error", [IndexError, Trap])
def test_a_failed_check_raises_and_leaks_nothing(error):
    pick, x = Fixed(PICK.replace("ERROR", error.__name__)), np.arange(5.0)
    with pytest.raises(error, match="out of bounds"):
        pick(x, 5)
    assert warmed(pick, x, 3) == 3
    counts = sys.getrefcount(x), sys.getrefcount(x.dtype), pick.visits
    for _ in range(100):
        with pytest.raises(error, match="out of bounds"):
            pick(x, 5)
        assert pick(x, 4) == 4
    assert (sys.getrefcount(x), sys.getrefcount(x.dtype), pick.visits) == counts


def test_sources_in_tuples_keywords_and_held():
    text, x = PICK.replace("ERROR", "IndexError"), np.arange(5.0)
    assert warmed(Fixed(text, [(0, 1), ("at", 0)]), (None, x), at=(2,)) == 2
    held = Fixed(text, [Held(x), 0])
    assert warmed(held, 1) == 1
    x[1] = 7
    assert held(1) == 7
    x.resize((5, 1), refcheck=False)
    with pytest.raises(ValueError, match="shape"):
        held(1)


def test_tuples_of_results_and_finish():
    text = """
    signature @f(x: f64[2]) -> (a: f64[1], b: f64)
    function @f(%x: ptr, %a: ptr, %b: ptr) {
      %u: f64 = load %x
      %v: f64 = load %x [offset=8]
      store %a, %u
      store %b, %v
    }
    """
    x = np.array([3.0, 4.0])
    for options, expected in [
        ({}, (x[:1], x[1])),
        ({"returns": (2, 0), "finish": list}, [x[1], x]),
        ({"returns": None}, None),
    ]:
        function = Fixed(text, **options)
        assert repr(function(x)) == repr(warmed(function, x)) == repr(expected)


@pytest.mark.parametrize("operator", ["+", "-", "*", "//", "min", "max"])
def test_derived_sizes(operator):
    size = Derived("+", Derived(operator, Derived("-", "n", 6), "m"), 40)
    x, y, r = (ArrayType(Element.f64, (extent,)) for extent in ("n", "m", size))
    signature = Signature("f", (Argument("x", x), Argument("y", y)), (Argument("r", r),))
    parameters = Parameters(signature)
    parameters.builder.return_()
    function = Fixed(Program(Module({"f": parameters.function}), signature))
    for n, m in [(9, 2), (9, 2), (3, 2), (20, 7), (2, 5)]:
        assert len(function(np.empty(n), np.empty(m))) == evaluate(size, {"n": n, "m": m})
    assert function.visits == 2


def test_a_bare_pointer_takes_any_contiguous_array():
    program = parse_program(
        PICK.replace("ERROR", "IndexError")
        .replace("[n]", "[]")
        .replace(", %n: i64", "")
        .replace("%i, %n", "%i, 4")
    )
    x, i = program.signature.arguments
    signature = replace(program.signature, arguments=(replace(x, bare=True), i))
    pick = Fixed(replace(program, signature=signature))
    table = np.arange(16.0).reshape(4, 4)
    assert warmed(pick, table, 3) == 3
    with pytest.raises(ValueError, match="contiguous"):
        pick(table[:, :2], 1)


def test_long_work_lets_other_threads_run():
    wait = Fixed("""
    signature @wait(flags: i64[2] written)
    function @wait(%flags: ptr) {
      store %flags, 1 [volatile]
      loop ^again {
        %flag: i64 = load %flags [offset=8, volatile]
        %unset: bool = eq %flag, 0
        if %unset {
          jump ^again
        }
      }
    }
    """)
    warmed(wait, np.ones(2, np.int64))
    flags = np.zeros(2, np.int64)
    waiter = threading.Thread(target=wait, args=(flags,))
    waiter.start()
    while not flags[0]:
        waiter.join(0.001)
    wait.forget()
    flags[1] = 1
    waiter.join()
    assert_array_equal(flags, [1, 1])
