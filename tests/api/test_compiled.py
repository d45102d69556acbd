import ctypes
import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fmatic.api import compiled
from fmatic.api.compiled import Compiled
from fmatic.ir.parser import parse_program
from fmatic.runtime.platform.host import host_target

REVERSE = """
signature @reverse(x: f64[n, 2], scale: f64) -> (r: f64[n, 2])
function @reverse(%x: ptr noalias, %scale: f64, %r: ptr noalias, %n: i64) {
  %count: i64 = mul %n, 2
  %last: i64 = sub %count, 1
  for %count (%i: i64) {
    %j: i64 = sub %last, %i
    %p: ptr = element %x, %j, 8
    %q: ptr = element %r, %i, 8
    %v: f64 = load %p
    %w: f64 = fmul %v, %scale
    store %q, %w
  }
}
"""
X = np.arange(6.0).reshape(3, 2)
EXPECTED = 2 * X[::-1, ::-1]


def build(text=REVERSE, **options):
    return Compiled(parse_program(text), host_target(), **options)


@pytest.fixture(scope="module")
def reverse():
    function = build()
    for _ in range(3):
        function(X, 2.0)
        function(X, 2.0, out=np.empty_like(X))
    return function


def test_ways_to_call(reverse):
    for _ in range(3):
        assert_array_equal(reverse(X, 2), EXPECTED)
        assert_array_equal(reverse(scale=2.0, x=X, out=None), EXPECTED)
        out = np.empty_like(X)
        assert reverse(X, 2.0, out=(out,)) is out
        assert_array_equal(out, EXPECTED)
        assert reverse(X[:0], 2.0).shape == (0, 2)
        assert_array_equal(reverse(X[:1], 1.0), [[1, 0]])


def test_held_arguments():
    function = build(held={0: X})
    for _ in range(3):
        assert_array_equal(function(scale=2.0), EXPECTED)
        assert_array_equal(function(4.0), 2 * EXPECTED)


def test_out_may_overlap_an_input(reverse):
    for _ in range(3):
        x = X.copy()
        assert reverse(x, 2.0, out=x) is x
        assert_array_equal(x, EXPECTED)


def test_written_arguments_must_not_overlap():
    function = build(REVERSE.replace(") -> (r: f64[n, 2])", ", r: f64[n, 2] written)"))
    x = X.copy()
    with pytest.raises(ValueError, match="`x` and `r` must not share memory"):
        function(x, 2.0, x)
    assert_array_equal(x, X)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((X.astype("f4"), 2.0), {}, TypeError, "`x` must have dtype float64, not float32"),
        ((X.astype(">f8"), 2.0), {}, TypeError, "not >f8"),
        ((X.tolist(), 2.0), {}, TypeError, "NumPy array, not list"),
        ((X, X), {}, TypeError, "`scale` must be a scalar"),
        ((X.ravel(), 2.0), {}, ValueError, r"shape \(n, 2\), not \(6,\)"),
        ((X.reshape(2, 3), 2.0), {}, ValueError, r"not \(2, 3\)"),
        ((X[::-1], 2.0), {}, ValueError, "C order"),
        ((X, 2.0), {"out": np.empty((4, 2))}, ValueError, r"here \(3, 2\), not \(4, 2\)"),
        ((X, 2.0), {"out": np.frombuffer(bytes(48)).reshape(3, 2)}, ValueError, "read-only"),
        ((X, 2.0), {"out": ()}, ValueError, "must have 1 arrays"),
        ((X,), {}, TypeError, "missing the argument `scale`"),
        ((X, 2.0, 3), {}, TypeError, "takes 2 arguments"),
        ((X, 2.0), {"x": X}, TypeError, "two values"),
        ((X, 2.0), {"y": X}, TypeError, "unexpected"),
    ],
)
def test_wrong_arguments(reverse, args, kwargs, error, message):
    with pytest.raises(error, match=message):
        reverse(*args, **kwargs)


def test_text_forms(reverse):
    assert "reverse:" in reverse.asm
    assert "thunk" not in reverse.asm
    assert_array_equal(build(reverse.ir)(X, 2.0), EXPECTED)


def test_the_function_pointer_outlives_its_owner():
    pointer, out = build().ctypes, np.empty_like(X)
    gc.collect()
    pointer(X.ctypes.data, 2.0, out.ctypes.data, len(X))
    assert_array_equal(out, EXPECTED)


def test_a_function_pointer_that_can_fail_takes_a_status():
    pointer = build("""
    function @f(%a: i32, %b: i32) -> i32 {
      %ok: bool = ne %b, i32 0
      check %ok [error="ZeroDivisionError", message="m"]
      %q: i32 = sdiv %a, %b
      return %q
    }
    """).ctypes
    status = ctypes.c_int32(-1)
    assert (pointer(-9, 3, ctypes.byref(status)), status.value) == (-3, 0)
    pointer(1, 0, ctypes.byref(status))
    assert status.value == 1


def test_code_for_another_machine_prints_but_does_not_run(monkeypatch):
    monkeypatch.setattr(compiled, "can_run", lambda _: False)
    function = build()
    assert "reverse:" in function.asm
    with pytest.raises(RuntimeError, match="cannot run"):
        function(X, 2.0)
